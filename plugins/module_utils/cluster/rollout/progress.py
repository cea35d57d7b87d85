"""How a rollout goes on from what has become of its nodes so far, and how it ends. It is pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...nodes import maintenance
from ...nodes.releases import GPUFLEET
from .plan import CURRENT, FAILED, OWNER, PENDING, POSTPONED, ROLLED_BACK, SKIPPED, STARTED, UPGRADE, UPGRADED, trials

Data = Mapping[str, Any]
FAILURES = (FAILED, ROLLED_BACK, STARTED)
# How each line begins that a wait prints.
WAITING = "Waiting for jobs to end"
_SHOWN = ("node", "host", "server", "state", "reason", "changes", "drain", "reboot", "notes")
_VERBS = {"packages": "upgrade", "tasks": "run", "reboot": "reboot,"}
_STATES = {maintenance.DONE: UPGRADED, maintenance.DECLINED: SKIPPED}
_NO_WAY_BACK = "\nNothing was taken back, and the node stays held until another run gets it through."
_LOST = "it stopped answering, and stays held"


def rows_now(plan: Data, outcomes: Mapping[str, Data]) -> list[dict[str, Any]]:
    """`outcomes` has a `state` and a `reason` for each host that has had its turn."""
    return [{**row, **outcomes.get(row["host"], {})} for row in plan["nodes"]]


def stop_reason(plan: Data, outcomes: Mapping[str, Data]) -> str:
    rows = rows_now(plan, outcomes)
    for row in rows:
        if row["server"] and row["host"] in outcomes and row["state"] != UPGRADED:
            return f"the server {row['node']} was not upgraded"
    failed, proven = [row for row in rows if row["state"] in FAILURES], _proven(rows)
    if canary := next((row for row in failed if not trials(row) <= proven), None):
        return f"the canary {canary['node']} failed"
    if len(failed) > plan["max_failures"]:
        names = ", ".join(row["node"] for row in failed)
        return f"{names} failed, which is more than upgrade_max_failures ({plan['max_failures']}) allows"
    return ""


def turn(plan: Data, outcomes: Mapping[str, Data], batch: Mapping[str, Data]) -> dict[str, Any]:
    """Which of a batch may start. `batch` has each host's fresh survey, since the plan may be hours old."""
    rows = rows_now(plan, outcomes)
    proven = _proven(rows)
    going, others, trying = [], {}, False
    for row in (row for row in rows if row["host"] in batch):
        survey, untried = batch[row["host"]], not trials(row) <= proven
        if why := survey.get("in_use") if survey.get("node_name") else "it is offline":
            others[row["host"]] = {"state": SKIPPED, "reason": why}
        elif untried and trying:
            others[row["host"]] = {"state": POSTPONED, "reason": "no canary has passed yet"}
        else:
            going.append({**_entry(row), "reversible": plan["playbook"] == UPGRADE})
            trying |= untried
    waiting = (row for row in rows_now(plan, {**outcomes, **others}) if row["state"] in (PENDING, POSTPONED))
    later = [row["node"] for row in waiting if row["drain"]]
    return {"stop": stop_reason(plan, outcomes), "going": going, "others": others, "later": later}


def step(outcome: Data, declined: str = "", failure: Data | None = None) -> dict[str, Any]:
    """A started node's outcome once its `step` has ended. `failure` is the result of the task that failed."""
    before = maintenance.Progress(outcome["step"], STARTED, outcome["reason"])
    if failure is None:
        after = maintenance.after_success(before, declined)
    else:
        # The machine is then the business of the rollout that has the lock.
        ousted = any(problem["code"] == "lock_lost" for problem in failure.get("problems", ()))
        why, reversible = failure.get("msg") or "It gave no reason.", outcome.get("reversible", True)
        why += "" if reversible or ousted else _NO_WAY_BACK
        after = maintenance.after_failure(before, why, reversible=reversible and not ousted)
    reason = after.reason
    if after.rollback_failure:
        reason += f"\nIt stays held, since going back failed too: {after.rollback_failure}"
    state, expected = _STATES.get(after.state, after.state), {} if reason else outcome["expected"]
    return {**outcome, "step": after.step, "state": state, "reason": reason, "expected": expected}


def report(plan: Data, outcomes: Mapping[str, Data], check_mode: bool) -> dict[str, Any]:
    """`rollout` is for people and programs, `nodes` for each host's own result, and `notices` for the owners."""
    rows, stop = rows_now(plan, outcomes), stop_reason(plan, outcomes)
    for row in rows:
        if row["state"] == STARTED:
            row.update(state=FAILED, reason=_LOST)
        elif row["state"] == PENDING and stop:
            row.update(state=POSTPONED, reason="the rollout stopped before its turn")
    if not stop and (late := next((row for row in rows if row["state"] == POSTPONED), None)):
        stop = f"{late['node']} could not start: {late['reason'].rstrip('.')}"
    shown = [{key: row[key] for key in _SHOWN} for row in rows]
    owed = {
        row["node"]: None if row["state"] in (CURRENT, UPGRADED) and row["host"] else row["notice"]
        for row in rows
        if row["lent"] or (row["host"] and (row["noted"] or row["state"] == SKIPPED))
    }
    kubevirt = None if stop else plan["kubevirt"]
    return {
        "rollout": {"nodes": shown, "kubevirt": kubevirt, "order": plan["order"], "stopped": stop},
        "lines": lines(rows, kubevirt),
        "nodes": {row["host"]: _result(row, check_mode) for row in rows if row["host"]},
        # A version that has stopped a rollout is offered to nobody.
        "notices": {} if stop or plan["playbook"] != UPGRADE else owed,
    }


def lines(rows: Sequence[Data], kubevirt: Data | None) -> list[str]:
    return [*map(line, rows), *([describe({"KubeVirt": kubevirt})] if kubevirt else [])]


def line(row: Data) -> str:
    needs = [word for word in ("drain", "reboot") if row[word] and word not in row["changes"]]
    parts = [describe(row["changes"]) + (f", with a {' and a '.join(needs)}" if needs else ""), row["reason"]]
    return "; ".join(filter(None, [f"{row['node']}: {row['state'].replace('_', ' ')}", *parts]))


def describe(changes: Mapping[str, Data]) -> str:
    return ", ".join(
        f"{part} {change['from'] and change['from'] + ' -> '}{change['to']}" for part, change in changes.items()
    )


def _entry(row: Data) -> dict[str, Any]:
    """`expected` is what the machine must run once it is changed."""
    why = ", ".join(f"{part} {change['from'] and 'to '}{change['to']}" for part, change in row["changes"].items())
    expected = {**row["target"], GPUFLEET: row["changes"].get(GPUFLEET, {}).get("to", "")}
    return {"node": row["node"], "host": row["host"], "drain": row["drain"], "why": why, "expected": expected}


def _proven(rows: list[dict[str, Any]]) -> set[tuple[str, str]]:
    return {trial for row in rows if row["state"] == UPGRADED and not row["server"] for trial in trials(row)}


def _change(part: str, change: Data) -> str:
    if part in _VERBS:
        return f"{_VERBS[part]} {change['to']}"
    return f"upgrade {part} from {change['from']} to {change['to']}"


def _result(row: Data, check_mode: bool) -> dict[str, Any]:
    warnings = [f"{row['host']}: {note}" for note in row["notes"]]
    if row["state"] in (SKIPPED, POSTPONED, OWNER):
        warnings.append(f"{row['host']} was not upgraded: {row['reason'].rstrip('.')}.")
    result: dict[str, Any] = {"changes": [], "warnings": warnings, "msg": line(row)}
    if row["state"] == (PENDING if check_mode else UPGRADED):
        result["changes"] = [_change(part, change) for part, change in row["changes"].items()]
        result["changes"] = result["changes"] or ["finish an earlier rollout"]
    return {**result, "failed": True} if row["state"] in FAILURES else result
