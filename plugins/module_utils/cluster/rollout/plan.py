"""The plan of a rollout: for each node from what to what, in which order, and every reason to refuse. It is pure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypedDict

from ...base.errors import Problem
from ...base.k3s_version import MOST_MINORS_BEHIND, Version, parse_version, target_version
from ...base.values import BadSetting, Checker, as_bool, as_count, as_text, printable
from ...nodes import holds, maintenance, notices
from ...nodes.notices import Notice
from ...nodes.releases import DRIVER, GPUFLEET, K3S, numbers

Data = Mapping[str, Any]
# Before a node's turn, and after it. A node that is still `started` at the end was lost on the way.
CURRENT, PENDING, SKIPPED, OWNER = "current", "pending", "skipped", "owner"
POSTPONED, UPGRADED = "postponed", "upgraded"
STARTED, ROLLED_BACK, FAILED = maintenance.STARTED, maintenance.ROLLED_BACK, maintenance.FAILED
LONGEST_WAIT = 24 * 3600
# The playbooks.
UPGRADE, MAINTAIN = "upgrade", "maintain"
BY_OWNER = "`sudo gpufleet node upgrade`"


class Row(TypedDict):
    node: str
    host: str
    """Its name in the inventory. Empty if it is not there."""
    server: bool
    lent: bool
    state: str
    reason: str
    changes: dict[str, dict[str, str]]
    """By component, `from` and `to`."""
    drain: bool
    reboot: bool
    may_reboot: bool
    resumed: bool
    """An earlier run has left it held or half done."""
    target: dict[str, Any]
    notice: Notice | None
    noted: bool
    """An earlier rollout has left a notice on it."""
    notes: list[str]


def changes_for(survey: Data, k3s: Version, release: str) -> tuple[dict[str, dict[str, str]], bool]:
    """By component what changes, and whether that needs a drain. Raises BadSetting for a downgrade of gpufleet."""
    have = survey["versions"]
    if numbers(have[GPUFLEET]) > numbers(release):
        fix = "Use that release or a later one."
        raise BadSetting("gpufleet", f"cannot go back from {have[GPUFLEET]} to {release}", fix)
    changes = {DRIVER: {side: survey[DRIVER][side] for side in ("from", "to")}} if survey[DRIVER] else {}
    for part, wanted in ((K3S, str(k3s)), (GPUFLEET, release)):
        if have[part] != wanted:
            changes[part] = {"from": have[part], "to": wanted}
    # Pods outlive a restart of k3s, but Kubernetes asks for a drain before kubelet changes its minor version.
    return changes, DRIVER in changes or numbers(have[K3S])[:2] != [k3s.major, k3s.minor]


def target_for(survey: Data, k3s: Version, changes: Data) -> dict[str, Any]:
    """What the machine is told. A new gpufleet may configure k3s otherwise, and that restart belongs under the hold."""
    moves = survey["unfinished"] or K3S in changes or GPUFLEET in changes
    return {K3S: str(k3s) if moves else "", DRIVER: survey[DRIVER]["target"] if survey[DRIVER] else None}


def make(hosts: Mapping[str, Data], cluster: Data, settings: Data, release: str) -> dict[str, Any]:
    """`hosts` has for each host of the play its `survey`, `name` and `driver` options. `cluster` is `look`'s answer."""
    return Planner(hosts, cluster, settings, release).plan()


class Planner:
    playbook, owners_way = UPGRADE, f", with {BY_OWNER}"

    def __init__(self, hosts: Mapping[str, Data], cluster: Data, settings: Data, release: str) -> None:
        self._hosts, self._cluster, self._settings, self._release = hosts, cluster, settings, release
        self._nodes: Data = cluster.get("nodes", {})
        self._servers: Sequence[str] = settings["servers"]
        self._problems = [Problem(**problem) for problem in cluster.get("problems", [])]
        self._k3s = parse_version(cluster.get("versions", {}).get(K3S))
        self._installed: dict[str, Version | None] = {}

    def plan(self) -> dict[str, Any]:
        check, given, first = Checker(), self._settings, self._hosts.get(self._servers[0])
        limits: dict[str, Any] = {
            "max_unavailable": check.take(1, _as_share, given["max_unavailable"], len(self._nodes)),
            "max_failures": check.take(0, as_count, given["max_failures"], "upgrade_max_failures", 0, 10**6),
            "job_timeout": check.take(
                0, as_count, given.get("job_timeout", 0), "upgrade_job_timeout", 0, 7 * LONGEST_WAIT
            ),
            "drain_timeout": check.take(1, as_count, given["drain_timeout"], "upgrade_drain_timeout", 1, LONGEST_WAIT),
            "timeout": check.take(1, as_count, given["timeout"], "upgrade_timeout", 1, 3600),
            "stop_vms": check.take(False, as_bool, given["stop_vms"], "upgrade_stop_vms"),
            "probe_image": check.take("", as_text, given["probe_image"], "upgrade_probe_image"),
        }
        self._problems += check.problems
        bare = first is not None and first["survey"].get("node_name") == ""
        if not self._k3s and not self._problems and not (bare and given["check_mode"]):
            why = "it has not been set up" if bare else self._cluster.get("msg", "it does not answer").rstrip(".")
            fix = "Mend it, or run the site playbook."
            self._refuse("no_server", f"The cluster cannot be read on {self._servers[0]}: {why}.", fix)
        # The first server comes first, since every other machine follows its k3s.
        order = sorted(self._hosts, key=lambda host: [*self._servers, host].index(host))
        rows = [self._guarded_row(host) for host in order]
        if not given["limited"]:
            named = {row["node"] for row in rows}
            rows += [self._outsider(name) for name in sorted(self._nodes) if name not in named]
        self._check_fleet(rows, limits["max_unavailable"])
        upgrading = self.playbook == UPGRADE
        kubevirt = self._cluster.get("kubevirt") if first and upgrading else None
        moves = upgrading and any(row["state"] == PENDING and row["changes"] for row in rows)
        return {
            **limits,
            "playbook": self.playbook,
            "nodes": rows,
            "kubevirt": kubevirt,
            "order": _order(rows, self._nodes),
            "snapshot": bool(kubevirt) or moves,
            "problems": [asdict(problem) for problem in dict.fromkeys(self._problems)],
        }

    def _guarded_row(self, host: str) -> Row:
        """A machine may answer anything."""
        try:
            return self._row(host)
        except (AttributeError, KeyError, TypeError, ValueError):
            row = _skip(_blank(host, host, {}), "its answer could not be read")
            row["server"] = host in self._servers
            return row

    def _row(self, host: str) -> Row:
        entry = self._hosts[host]
        survey, claimed = entry["survey"], str(entry["name"] or "").strip().lower()
        name = survey.get("node_name") or claimed or host.lower()
        if claimed not in ("", name):
            return _skip(_blank(claimed, host, {}), f"the machine says that it is {printable(name)}")
        node = self._nodes.get(name, {})
        row = _blank(name, host, node)
        row["server"], row["lent"] = host in self._servers, row["lent"] or bool(survey.get("lent"))
        row["notice"] = self._notice(row, entry["driver"])
        if survey.get("unreachable"):
            return _skip(row, "it is offline")
        if "node_name" not in survey:
            return _skip(row, f"it could not be looked at: {printable(str(survey.get('msg')))}")
        if not (survey["node_name"] and node):
            return _skip(row, "it has not joined the cluster, which the site playbook does")
        row["notes"], row["resumed"] = survey["notes"], survey["unfinished"] or holds.UPGRADE in node["holds"]
        if problems := self._fill(row, survey):
            # An owner is root on their machine, and must not be able to stop everyone's rollout.
            if row["lent"]:
                return _skip(row, str(problems[0]))
            self._problems += [Problem(each.code, f"{host}: {each.message}", each.fix) for each in problems]
        if not (row["changes"] or row["resumed"]):
            return row
        row["state"] = PENDING
        if (
            why := survey["in_use"]
            or self._obstacle(row, survey)
            or ("" if node["ready"] or row["resumed"] else "it is offline")
        ):
            return _skip(row, why)
        if row["reboot"] and not row["may_reboot"]:
            who = f"only its owner may give{self.owners_way}" if row["lent"] else "takes gpufleet_allow_reboot=true"
            return _skip(row, f"{survey['reboot']}, so it needs a reboot, which {who}")
        return row

    def _fill(self, row: Row, survey: Data) -> list[Problem]:
        check, first = Checker(), row["host"] == self._servers[0]
        wanted, installed = (
            check.take(None, parse_version, v) for v in (survey["wanted_k3s"], survey["versions"][K3S])
        )
        self._installed[row["node"]] = installed
        k3s = check.take(None, target_version, wanted, installed, None if first else self._k3s, survey["role"])
        if k3s:
            row["changes"], row["drain"] = check.take((row["changes"], False), changes_for, survey, k3s, self._release)
            row["target"] = target_for(survey, k3s, row["changes"])
            self._k3s = k3s if first else self._k3s
        if row["server"] and len(self._servers) == 1 and DRIVER not in row["changes"]:
            row["drain"] = False  # The cluster's own pods have nowhere else to go.
        row["reboot"], row["may_reboot"] = bool(survey["reboot"]), survey["may_reboot"] and not row["lent"]
        return [*(Problem(**problem) for problem in survey["problems"]), *check.problems]

    def _obstacle(self, row: Row, survey: Data) -> str:
        # Lifting that hold would pass over what has failed. Another driver may be the cure, and is checked.
        if row["resumed"] and survey.get("in_maintenance") and not (survey["unfinished"] or DRIVER in row["changes"]):
            return "its maintenance is unfinished, which the playbook maintain finishes"
        return str(survey["obstacle"])

    def _left_out(self, name: str) -> Row:
        return _skip(_blank(name, "", self._nodes[name]), "it is not in the inventory")

    def _outsider(self, name: str) -> Row:
        node = self._nodes[name]
        if not node["lent"]:
            return self._left_out(name)
        row = _blank(name, "", node)
        row["notice"] = self._notice(row, {**self._settings["driver"], **node["driver_choices"]})
        if row["notice"] and (row["notice"] != node["notice"] or not node["notice_done"]):
            row["state"], row["reason"] = OWNER, f"its owner runs {BY_OWNER}, for {notices.describe(row['notice'])}"
        return row

    def _notice(self, row: Row, driver: Data) -> Notice | None:
        if row["server"] or not self._k3s:
            return None
        return Notice(gpufleet=self._release.partition("+")[0], k3s=str(self._k3s), driver=notices.driver_wish(driver))

    def _check_room(self, rows: list[Row], room: int) -> None:
        for name, count in Counter(row["node"] for row in rows).items():
            if count > 1:
                self._refuse(
                    "duplicate_name", f"{count} hosts are the node {name}.", "Set gpufleet_node_name for each."
                )
        pending = {row["node"] for row in rows if row["state"] == PENDING}
        stuck = sorted(name for name, node in self._nodes.items() if holds.UPGRADE in node["holds"])
        if pending and len(stuck := [name for name in stuck if name not in pending]) >= room:
            self._problems.append(no_room(stuck, room))

    def _check_fleet(self, rows: list[Row], room: int) -> None:
        self._check_room(rows, room)
        pending = {row["node"]: row for row in rows if row["state"] == PENDING}
        if not pending:
            return
        parts = {part for row in pending.values() for part in row["changes"]}
        servers_move = any(row["server"] for row in pending.values())
        for row in (row for row in rows if row["server"] and row["state"] == SKIPPED):
            if servers_move or parts & {K3S, GPUFLEET}:
                message = f"The server {row['node']} cannot take part: {row['reason']}."
                self._refuse("server_left_out", message, "Servers go first, and need each other: mend that.")
        self._check_skew(rows, pending, parts)

    def _check_skew(self, rows: list[Row], pending: Mapping[str, Row], parts: set[str]) -> None:
        moving = [row for row in pending.values() if K3S in row["changes"]]
        agents_move, servers_move = (any(row["server"] is side for row in moving) for side in (False, True))
        for name, node in self._nodes.items():
            have = self._installed.get(name) or _version(node["kubelet"])
            if not (have and self._k3s):
                continue
            if node["server"] and name not in self._installed and agents_move and have.build and have < self._k3s:
                message = f"The server {name} runs k3s {have}, and no node may be newer."
                self._refuse("version_skew", message, "Include every server in the limit.")
            if servers_move and self._k3s.minor - have.minor > MOST_MINORS_BEHIND:
                message = f"{name} runs Kubernetes 1.{have.minor}, which is too old for servers at {self._k3s}."
                self._refuse("version_skew", message, "Upgrade that node first, or delete it.")
        hub = self._cluster["versions"][GPUFLEET]
        if GPUFLEET in parts and self._servers[0] not in self._hosts and numbers(hub) < numbers(self._release):
            message = f"The first server runs gpufleet {hub}, and no node may be newer."
            self._refuse("version_skew", message, "Include every server in the limit.")

    def _refuse(self, code: str, message: str, fix: str) -> None:
        self._problems.append(Problem(code, message, fix))


def no_room(held: Sequence[str], limit: int) -> Problem:
    message = f"A rollout still holds {', '.join(held)}, which uses up upgrade_max_unavailable ({limit})."
    fix = f"Mend that and run again, raise the limit, or run `gpufleet node resume {held[0]} --hold upgrade`."
    return Problem("no_room", message, fix)


def trials(row: Data) -> set[tuple[str, str]]:
    """What a node's upgrade proves for others. A branch counts as one, however exactly its version is known."""
    if "trials" in row["target"]:
        return {(part, kind) for part, kind in row["target"]["trials"]}
    driver = row["target"].get(DRIVER) or {}
    proved = {(part, change["to"]) for part, change in row["changes"].items() if part != DRIVER}
    return proved | ({(DRIVER, "{branch} {flavor} {source}".format(**driver))} if driver else set())


def _order(rows: list[Row], nodes: Data) -> dict[str, list[str]]:
    """A canary for each change. The best is the operator's own machine, on which a probe may run."""

    def rank(row: Row) -> tuple[object, ...]:
        return not row["resumed"], holds.OWNER in nodes[row["node"]]["holds"], -len(row["changes"]), row["lent"]

    pending = [row for row in rows if row["state"] == PENDING]
    order = {"servers": [row["host"] for row in pending if row["server"]], "canaries": [], "others": []}
    tried: set[tuple[str, str]] = set()
    for row in sorted((row for row in pending if not row["server"]), key=rank):
        order["others" if trials(row) <= tried else "canaries"].append(row["host"])
        tried |= trials(row)
    # Those that are held use up room until they are through.
    held = [row["host"] for row in pending if row["resumed"] and row["host"] in order["others"]]
    order["others"] = [host for host in order["others"] if host not in held]
    resumed = sum(row["resumed"] for row in pending if row["host"] in order["canaries"])
    order["canaries"][resumed:resumed] = held
    return order


def _blank(name: str, host: str, node: Data) -> Row:
    return Row(
        node=name,
        host=host,
        server=bool(node.get("server")),
        lent=bool(node.get("lent")),
        state=CURRENT,
        reason="",
        changes={},
        drain=False,
        reboot=False,
        may_reboot=False,
        resumed=False,
        target={},
        notice=None,
        noted=bool(node.get("notice")),
        notes=[],
    )


def _skip(row: Row, reason: str) -> Row:
    row["state"], row["reason"] = SKIPPED, reason.rstrip(".")
    return row


def _version(text: str) -> Version | None:
    """A node says what it likes of its kubelet. One that is no k3s' has build 0."""
    with suppress(BadSetting):
        return parse_version(text if "+" in text else f"{text}+k3s0")
    return None


def _as_share(value: object, total: int) -> int:
    name = "upgrade_max_unavailable"
    found = re.fullmatch(r"([1-9][0-9]{0,5}) ?(%?)", str(value).strip())
    if not found or (found[2] and int(found[1]) > 100):
        raise BadSetting(name, f"is {value!r}", 'Give a number of nodes, such as 2, or a share, such as "10%".')
    return max(1, total * int(found[1]) // 100) if found[2] else int(found[1])
