"""The cluster's side of a rollout. Its only state is the holds, the lock and the marks that end with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ...base.errors import Refused
from ...base.values import printable
from ...kube.client import Json, KubeClient
from ...kube.objects import is_ready, labels_of, name_of
from ...kube.paths import NODES
from ...nodes import drain, holds, maintenance, notices
from ...nodes.drain import Work
from ...nodes.names import SERVER_LABEL
from ...nodes.notices import Notice
from ...nodes.status import REGISTRATIONS
from ..sharing.nodes import advertised
from . import marks
from .plan import FAILED, POSTPONED, SKIPPED, no_room

Data = Mapping[str, Any]
Log = Callable[..., None]


def look(api: KubeClient, kubevirt: Data | None) -> Json:
    registrations = {name_of(each): each["spec"] for each in api.list_if_served(REGISTRATIONS)}
    nodes = {}
    for name, node in api.by_name(NODES).items():
        registration, (notice, done) = registrations.get(name, {}), notices.read(node)
        variables = registration.get("variables") or {}
        choices = {key: variables.get(f"nvidia_driver_{key}") for key in notices.DRIVER_CHOICES}
        nodes[name] = {
            "ready": is_ready(node),
            "server": SERVER_LABEL in labels_of(node),
            "lent": bool(registration.get("lent")),
            "holds": [hold["holder"] for hold in holds.read(node) if not _is_ours_for_now(hold)],
            "kubelet": node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")[:40],
            "driver_choices": {key: value for key, value in choices.items() if value is not None},
            "notice": notice,
            "notice_done": done,
        }
    try:
        return {"nodes": nodes, "kubevirt": _kubevirt(api, kubevirt) if kubevirt else None, "problems": []}
    except Refused as refusal:
        return {"nodes": nodes, "kubevirt": None, "problems": [asdict(problem) for problem in refusal.problems]}


def admit(api: KubeClient, going: Sequence[Data], limits: Data, log: Log, later: Sequence[str] = ()) -> dict[str, Json]:
    """Hold as many of these as there is room for, and turn work away from the nodes that are drained `later`.

    Returns each host's outcome. This and `empty` are the maintenance routine's first two steps, for a whole batch.
    """
    nodes = api.by_name(NODES)
    found = {name: hold for name, node in nodes.items() if (hold := holds.of(node, holds.UPGRADE))}
    held, earlier = set(found), {name for name, hold in found.items() if not marks.is_provisional(hold)}
    outcomes: dict[str, Json] = {}
    for entry in going:
        name, host = entry["node"], entry["host"]
        if name not in nodes or not (name in earlier or is_ready(nodes[name])):
            outcomes[host] = {"state": SKIPPED, "reason": "it is offline"}
        elif holds.of(nodes[name], holds.REPROVISION):
            outcomes[host] = {"state": SKIPPED, "reason": "it is being re-provisioned"}
        elif name not in held and len(held) >= limits["max_unavailable"]:
            outcomes[host] = {"state": POSTPONED, "reason": str(no_room(sorted(held), limits["max_unavailable"]))}
        else:
            # The pods of a node that is not Ready cannot end before its repair.
            draining = entry["drain"] and is_ready(nodes[name])
            if _hold(api, name, marks.PROVISIONAL * (draining and name not in earlier) + entry["why"]):
                log("hold.place", name, holder=holds.UPGRADE)
            held.add(name)
            outcomes[host] = {
                **maintenance.Progress(maintenance.DRAIN if draining else maintenance.CHANGE)._asdict(),
                "advertised": advertised(nodes[name], "allocatable"),
                "expected": entry.get("expected", {}),
                "reversible": entry.get("reversible", True),
            }
    settled = {entry["node"] for entry in going if outcomes[entry["host"]]["state"] != POSTPONED}
    marks.steer(api, nodes, set(later) - settled)
    return outcomes


def worth_waiting(api: KubeClient, going: Sequence[Data], outcomes: Mapping[str, Data], limits: Data) -> list[str]:
    """The nodes that have jobs, and whose drain is not bound to fail afterwards."""
    found = []
    for name in _to_drain(going, outcomes) if limits.get("job_timeout") else ():
        with suppress(drain.Immovable):
            if not limits["stop_vms"]:
                drain.check_movable(api, drain.list_work(api, name))
            found += [name] * bool(drain.list_jobs(api, name))
    return found


def empty(
    api: KubeClient,
    going: Sequence[Data],
    outcomes: Mapping[str, Data],
    limits: Data,
    log: Log,
    *,
    others: Mapping[str, Data] | None = None,
    confirm: Callable[[], object] = lambda: None,
) -> dict[str, Json]:
    """Drain those that `admit` has held for it, and return the `outcomes` as they are then.

    `others` has by host what a later look at the batch came to. `confirm` raises if the rollout is over.
    """
    after, draining = {host: dict(outcome) for host, outcome in outcomes.items()}, _to_drain(going, outcomes)
    for name, entry in list(draining.items()):
        if (outcome := (others or {}).get(entry["host"])) and outcome["state"] == SKIPPED:
            after[draining.pop(name)["host"]] = dict(outcome)
            _give_up(api, name, outcome["reason"], log)
    failures = _drain(api, list(draining), limits, log)
    confirm()
    for name, entry in draining.items():
        if reason := failures.get(name):
            after[entry["host"]] = {
                "state": FAILED,
                "reason": f"it could not be drained, and was not changed: {reason}",
            }
            _give_up(api, name, reason, log)
        else:
            _hold(api, name, entry["why"])
            after[entry["host"]] |= maintenance.after_success(maintenance.Progress(maintenance.DRAIN))._asdict()
    return after


def release(api: KubeClient, name: str, failure: str, log: Log) -> list[str]:
    """Lift the hold, or with a `failure` keep it and give that as its reason."""
    if failure:
        reason = printable(" ".join(f"failed: {failure}".split()))[: holds.LONGEST_REASON]
        changed = holds.place(api, name, holds.UPGRADE, "", reason).changed
    else:
        changed = holds.lift(api, name, holds.UPGRADE).changed
    if changed:
        log("hold.place" if failure else "hold.lift", name, holder=holds.UPGRADE)
    return [f"{'reword' if failure else 'lift'} the upgrade hold on {name}"] * changed


def announce(api: KubeClient, owed: Mapping[str, Notice | None], check_mode: bool) -> list[str]:
    changes = []
    for name, node in api.by_name(NODES).items():
        if name in owed and notices.read(node)[0] != (notice := owed[name]):
            told = f"tell the owner of {name} about {notices.describe(notice)}" if notice else ""
            changes.append(told or f"withdraw the note to the owner of {name}")
            if not check_mode:
                notices.write(api, name, notice)
    return changes


def _is_ours_for_now(hold: holds.Hold) -> bool:
    """A real run has lifted such a hold with the lock, and check mode should plan alike."""
    return hold["holder"] == holds.UPGRADE and marks.is_provisional(hold)


def _hold(api: KubeClient, name: str, reason: str) -> bool:
    # An empty reason would leave the provisional one standing.
    return holds.place(api, name, holds.UPGRADE, "", reason[: holds.LONGEST_REASON] or "a rollout").changed


def _to_drain(going: Sequence[Data], outcomes: Mapping[str, Data]) -> dict[str, Data]:
    return {entry["node"]: entry for entry in going if outcomes[entry["host"]].get("step") == maintenance.DRAIN}


def _give_up(api: KubeClient, name: str, reason: str, log: Log) -> None:
    if hold := holds.of(holds.get_node(api, name), holds.UPGRADE):
        resumed = not marks.is_provisional(hold)
        last = maintenance.after_failure(maintenance.Progress(maintenance.DRAIN), reason, resumed=resumed).step
        release(api, name, reason if last == maintenance.KEEP_HOLD else "", log)


def _drain(api: KubeClient, names: list[str], limits: Data, log: Log) -> dict[str, str]:
    """Why each node that is not empty at the end is not."""
    failures: dict[str, str] = {}

    def evict() -> list[Work]:
        left = []
        for name in (name for name in names if name not in failures):
            try:
                left += drain.evict(api, name, holds.UPGRADE, log, stop_vms=limits["stop_vms"])
            except drain.NotHeld:
                failures[name] = "its hold was lifted meanwhile"
            except drain.Immovable:
                failures[name] = "a VM on it cannot migrate. Set upgrade_stop_vms=true to have it shut down"
        return left

    try:
        drain.wait_until_empty(evict, limits["drain_timeout"])
    except drain.NotEmpty as error:
        for work in error.left:
            failures.setdefault(work["node"], f"after {limits['drain_timeout']} seconds it ran {drain.describe(work)}")
    return failures


def _kubevirt(api: KubeClient, values: Data) -> Json | None:
    from ...nodes.kubevirt_names import NAMESPACE_PATH, RESOURCE_PATH
    from ..kubevirt import install, settings
    from ..kubevirt import release as releases

    if not (record := releases.recorded(api.get(NAMESPACE_PATH))):
        return None
    wanted, running = settings.read(values), install.running_version(api.get(RESOURCE_PATH), record)
    if wanted.state != "present" or running == wanted.version:
        return None
    install.check_step(running, wanted.version)
    return {"from": running, "to": wanted.version}
