"""The cluster's side of a rollout. Its only state is the holds and the lock, so a killed run leaves nothing to mend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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
from .plan import FAILED, POSTPONED, SKIPPED, STARTED, no_room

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
            "holds": [hold["holder"] for hold in holds.read(node)],
            "kubelet": node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")[:40],
            "driver_choices": {key: value for key, value in choices.items() if value is not None},
            "notice": notice,
            "notice_done": done,
        }
    try:
        return {"nodes": nodes, "kubevirt": _kubevirt(api, kubevirt) if kubevirt else None, "problems": []}
    except Refused as refusal:
        return {"nodes": nodes, "kubevirt": None, "problems": [asdict(problem) for problem in refusal.problems]}


def admit(api: KubeClient, going: Sequence[Data], limits: Data, log: Log) -> dict[str, Json]:
    """Hold as many of these as there is room for, and drain those that need it. Returns each host's outcome.

    These are the maintenance routine's first two steps, for a whole batch at once.
    """
    nodes = api.by_name(NODES)
    earlier = {name for name, node in nodes.items() if holds.of(node, holds.UPGRADE)}
    held = set(earlier)
    outcomes: dict[str, Json] = {}
    for entry in going:
        name, host = entry["node"], entry["host"]
        if name not in nodes or not (name in held or is_ready(nodes[name])):
            outcomes[host] = {"state": SKIPPED, "reason": "it is offline"}
        elif holds.of(nodes[name], holds.REPROVISION):
            outcomes[host] = {"state": SKIPPED, "reason": "it is being re-provisioned"}
        elif name not in held and len(held) >= limits["max_unavailable"]:
            outcomes[host] = {"state": POSTPONED, "reason": str(no_room(sorted(held), limits["max_unavailable"]))}
        else:
            if holds.place(api, name, holds.UPGRADE, "", entry["why"][: holds.LONGEST_REASON]).changed:
                log("hold.place", name, holder=holds.UPGRADE)
            held.add(name)
            outcomes[host] = {
                **maintenance.Progress(maintenance.CHANGE)._asdict(),
                "advertised": advertised(nodes[name], "allocatable"),
                "expected": entry.get("expected", {}),
            }
    # The pods of a node that is not Ready cannot end before its repair.
    draining = {
        entry["node"]: entry["host"]
        for entry in going
        if outcomes[entry["host"]]["state"] == STARTED and entry["drain"] and is_ready(nodes[entry["node"]])
    }
    for name, reason in _drain(api, list(draining), limits, log).items():
        outcomes[draining[name]] = {
            "state": FAILED,
            "reason": f"it could not be drained, and was not changed: {reason}",
        }
        last = maintenance.after_failure(maintenance.Progress(maintenance.DRAIN), reason, resumed=name in earlier).step
        release(api, name, reason if last == maintenance.KEEP_HOLD else "", log)
    return outcomes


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
