"""Holds: who keeps new work off a node.

Each holder has one annotation on the Node, written together with `spec.unschedulable`. A node is cordoned while any
hold stands. A cordon that is not ours counts as the hold `cordon`, which is never lifted here.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict

from ..base.errors import Denied, FleetError
from ..base.values import BadSetting, as_text, printable
from ..kube.client import Json, KubeClient
from ..kube.errors import Conflict, NotFound
from ..kube.paths import NODES

PREFIX = "hold.gpufleet.io/"
FORMAT = 1
OWNER, ADMIN, UPGRADE, MODE_SWITCH = "owner", "admin", "upgrade", "mode-switch"
# The first stands while the worker is at it. The second keeps work off a machine that it has left half done.
REPROVISION, REPROVISION_FAILED = "reprovision", "reprovision-failed"
HOLDERS = (OWNER, ADMIN, UPGRADE, MODE_SWITCH, REPROVISION, REPROVISION_FAILED)
# Annotated only while other holds stand, since the Node alone would then no longer show whose cordon it has.
CORDON = "cordon"
LONGEST_REASON = 200
ATTEMPTS = 20


class Hold(TypedDict):
    holder: str
    by: str
    reason: str
    since: str


class Change(NamedTuple):
    before: list[Hold]
    after: list[Hold]

    @property
    def changed(self) -> bool:
        return self.before != self.after


class NoSuchNode(Denied):
    def __init__(self, name: str) -> None:
        super().__init__(
            404, "not_found", f"No node named {name!r} has joined the cluster. `gpufleet node list` shows the names."
        )


def read(node: Mapping[str, Any]) -> list[Hold]:
    """Every hold on a Node. The key makes the hold: a value that cannot be read only loses its details."""
    values = _annotations(node)
    if not values and _cordoned(node):
        values = {CORDON: ""}
    return [_parse(holder, values[holder]) for holder in sorted(values)]


def of(node: Mapping[str, Any], holder: str) -> Hold | None:
    return next((hold for hold in read(node) if hold["holder"] == holder), None)


def place(api: KubeClient, name: str, holder: str, by: str, reason: str = "", *, check_mode: bool = False) -> Change:
    """Cordon the node for this holder. A hold that stands is kept, and takes the reason if one is given."""
    check_holder(holder)
    reason = as_reason(reason)

    def edit(held: dict[str, Hold]) -> None:
        if holder not in held:
            since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            held[holder] = Hold(holder=holder, by=by, reason=reason, since=since)
        elif reason and reason != held[holder]["reason"]:
            held[holder] = Hold(holder=holder, by=by, reason=reason, since=held[holder]["since"])

    return _swap(api, name, edit, check_mode)


def lift(api: KubeClient, name: str, holder: str, *, check_mode: bool = False) -> Change:
    """Remove this holder's hold, and uncordon the node if it was the last."""
    check_holder(holder)
    return _swap(api, name, lambda held: held.pop(holder, None), check_mode)


def lift_if(api: KubeClient, name: str, holder: str, is_meant: Callable[[Hold], bool]) -> Change:
    """As `lift`, but not a hold that has become another meanwhile."""
    return _swap(api, name, lambda held: holder in held and is_meant(held[holder]) and held.pop(holder), False)


def restore(api: KubeClient, name: str, kept: Mapping[str, Hold]) -> None:
    """Put back what an earlier Node of this name had, a foreign cordon included. Newer holds win."""
    _swap(api, name, lambda held: held.update({**kept, **held}), check_mode=False)


def describe(hold: Hold) -> str:
    if hold["holder"] == CORDON:
        return "a cordon set outside gpufleet"
    by = f" ({hold['by']})" if hold["by"] not in ("", hold["holder"]) else ""
    return f"{hold['holder']}{by}" + (f": {hold['reason']}" if hold["reason"] else "")


def as_reason(value: object) -> str:
    reason = as_text(value, "The reason")
    if len(reason) > LONGEST_REASON:
        raise BadSetting("The reason", f"has {len(reason)} characters", f"Keep it to {LONGEST_REASON}.")
    return reason


def as_node_name(value: object) -> str:
    """Names become parts of paths and selectors, so nothing else may pass."""
    name = as_text(value, "The node name").lower()
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise BadSetting("The node name", f"{name!r} is not valid", "`gpufleet node list` shows the names.")
    return name


def get_node(api: KubeClient, name: str) -> Json:
    try:
        return api.read(NODES, as_node_name(name))
    except NotFound:
        raise NoSuchNode(name) from None


def _swap(api: KubeClient, name: str, edit: Callable[[dict[str, Hold]], object], check_mode: bool) -> Change:
    """Compare and swap: the write names the version that was read, and starts again if that has moved on."""
    for attempt in range(ATTEMPTS):
        node = get_node(api, name)
        before = read(node)
        held = {hold["holder"]: hold for hold in before}
        edit(held)
        change = Change(before, [held[holder] for holder in sorted(held)])
        # Holds without a cordon can only be left from a time when admission did not watch.
        if check_mode or not (change.changed or (held and not _cordoned(node))):
            return change
        try:
            written = api.patch(f"/api/v1/nodes/{node['metadata']['name']}", _patch(node, change))
        except Conflict:
            time.sleep(0.01 * attempt)
        else:
            return Change(before, read(written))
    raise FleetError(f"Node {name} kept changing while its holds were written. Nothing was changed. Try again.")


def _patch(node: Json, change: Change) -> Json:
    present = _annotations(node)
    wanted = [] if [hold["holder"] for hold in change.after] == [CORDON] else change.after
    values: dict[str, str | None] = dict.fromkeys(present.keys() - {hold["holder"] for hold in wanted})
    for hold in wanted:
        # Another holder's text stays as it is, byte for byte: admission would take a rewrite for a change.
        if hold not in change.before or hold["holder"] not in present:
            details = {key: value for key, value in hold.items() if key != "holder" and value}
            values[hold["holder"]] = json.dumps({"version": FORMAT, **details})
    return {
        "metadata": {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "annotations": {PREFIX + holder: value for holder, value in values.items()},
        },
        "spec": {"unschedulable": True if change.after else None},
    }


def check_holder(holder: str) -> None:
    if holder == CORDON:
        fix = "Whoever set it lifts it with `kubectl uncordon`, once no other hold stands."
        raise BadSetting("That cordon", "was set outside gpufleet", fix)
    if holder not in HOLDERS:
        raise BadSetting("The holder", f"is {holder!r}", f"Use one of: {', '.join(HOLDERS)}.")


def _annotations(node: Mapping[str, Any]) -> dict[str, str]:
    annotations = node["metadata"].get("annotations") or {}
    return {key.removeprefix(PREFIX): value for key, value in annotations.items() if key.startswith(PREFIX)}


def _cordoned(node: Mapping[str, Any]) -> bool:
    return bool(node.get("spec", {}).get("unschedulable"))


def _parse(holder: str, value: str) -> Hold:
    try:
        details = json.loads(value)
    except (ValueError, RecursionError):
        details = {}
    if holder == CORDON or not isinstance(details, dict) or details.get("version") != FORMAT:
        details = {}

    def text(key: str) -> str:
        found = details.get(key)
        return printable(found[:LONGEST_REASON]) if isinstance(found, str) else ""

    return Hold(holder=holder, by=text("by"), reason=text("reason"), since=text("since"))
