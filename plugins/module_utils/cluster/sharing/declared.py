"""Sharing as an inventory declares it, with a result for each node. The module `gpu_sharing` is this."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...base.errors import FleetError
from ...base.values import BadSetting, as_count
from ...kube.client import Json, KubeClient
from ...kube.paths import NODES
from ...nodes.holds import as_node_name
from . import changes, fields, nodes
from .names import MIG_LABEL
from .offers import counted
from .wishes import FleetWish, NodeWish

LONGEST_TIMEOUT = 7 * 24 * 3600


def node_wishes(listed: Sequence[object]) -> dict[str, NodeWish]:
    found: dict[str, NodeWish] = {}
    for each in listed:
        given = fields.keyed(each, "A node", ("name", "time_slicing", "mig"))
        if (name := as_node_name(given.get("name"))) in found:
            raise BadSetting(f"The node {name}", "is listed twice", "Give each once.")
        found[name] = NodeWish.of(name, given.get("time_slicing"), given.get("mig"))
    return found


def run(
    api: KubeClient,
    options: Mapping[str, Any],
    check_mode: bool,
    log: Callable[..., None],
    tenancy: Callable[[bool], Json],
) -> Json:
    """`tenancy` brings about the taint, the pools and the reservations, or if given True says what it would do."""
    wish, asked = FleetWish.of(options), node_wishes(options["nodes"])
    timeout = as_count(options["timeout"], "timeout", 1, LONGEST_TIMEOUT)
    outcomes: dict[str, Json] = {}
    if check_mode:
        joined = {node["metadata"]["name"] for node in api.list(NODES)}
        outcomes = {name: not_yet(name) for name in asked.keys() - joined}
    made = changes.plan(api, wish, {name: own for name, own in asked.items() if name not in outcomes})
    # A card cannot be reserved while it is in MIG mode, which this very run may end.
    reshapes = made.after != made.before or any(MIG_LABEL in choice.labels for choice in made.choices.values())
    rest = tenancy(True) if check_mode or not (reshapes and options["reservations"]) else {}
    for name, choice in made.choices.items():
        will = "" if choice.resources is None else f"{name} is to advertise {counted(choice.resources)}."
        outcomes[name] = {"changes": changes.lines(choice), "msg": " ".join([will, *choice.remarks]).strip()}
        made.warnings += choice.effect.lines(name) if choice.effect.evicted else []
    result: Json = {"changes": made.changes, "warnings": made.warnings, "diff": made.diff(), "nodes": outcomes}
    failures = []
    if not check_mode:
        try:
            changes.apply(api, made, log)
            for view in nodes.settle(lambda: nodes.views(api, list(asked)), timeout if options["wait"] else 0):
                failed = options["wait"] and view["state"] in (nodes.PENDING, nodes.FAILED)
                outcomes[view["name"]].update(node=view, msg=nodes.summary(view), failed=failed)
            rest = tenancy(False)
        except FleetError as error:
            rest, result["error"] = {}, str(error)
            failures.append(str(error))
    failures += [outcome["msg"] for outcome in outcomes.values() if outcome.get("failed")]
    result["fleet_changes"] = [*made.fleet_changes, *rest.get("changes", ())]
    result["changes"] += rest.get("changes", ())
    result["warnings"] += rest.get("warnings", ())
    result["changed"] = bool(result["changes"])
    return {**result, "failed": True, "msg": "\n".join(failures)} if failures else result


def not_yet(name: str) -> Json:
    return {"changes": [], "msg": f"{name} has not joined yet, so its setting cannot be checked against its cards."}
