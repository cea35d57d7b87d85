"""Sharing, pools, reservations and the taint as an inventory lists them. The module `gpu_sharing` is this."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from ..base.errors import FleetError
from ..base.values import BadSetting, as_bool, as_choice, as_count
from ..cluster.pools import pool, settings
from ..cluster.prerequisites import NotYet
from ..cluster.reservations.changes import Spec
from ..cluster.reservations.reservation import checked_name
from ..cluster.sharing import changes, fields, nodes
from ..cluster.sharing.names import MIG_LABEL
from ..cluster.sharing.offers import counted
from ..cluster.sharing.specs import FleetSpec, NodeSpec
from ..kube.client import Json
from ..kube.paths import NODES
from ..nodes.holds import as_node_name
from . import pools, reservations, taint
from .core import Context, use_case
from .outcome import Outcome

LONGEST_TIMEOUT = 7 * 24 * 3600
# By the words that name each in a message.
_Parts = dict[str, Callable[..., Outcome | list[Outcome]]]


@use_case("sharing.change")
def apply(ctx: Context, options: Mapping[str, Any], check_mode: bool = False) -> Json:
    """`options` and the result are the module's. What is not listed is left alone."""
    spec, asked = FleetSpec.of(options), _node_specs(options["nodes"])
    lenient = options.get("lenient", True)
    timeout = as_count(options["timeout"], "timeout", 1, LONGEST_TIMEOUT)
    parts = _parts(ctx, options, asked.keys() if options.get("limited") else None)
    outcomes: dict[str, Json] = {}
    for name in asked.keys() - ctx.api.by_name(NODES).keys() if check_mode and lenient else ():
        unchecked = f"{name} has not joined yet, so its setting cannot be checked against its cards."
        outcomes[name] = {"changes": [], "msg": unchecked}
    plan = changes.plan(ctx.api, spec, {name: own for name, own in asked.items() if name not in outcomes})
    # A card cannot be reserved while it is in MIG mode, which this very run may end.
    reshapes = plan.after != plan.before or any(MIG_LABEL in choice.labels for choice in plan.choices.values())
    checkable = check_mode or not (reshapes and options["reservations"])
    made, warnings = _run(parts if checkable else {}, dry_run=True, lenient=lenient or not check_mode)
    for name, choice in plan.choices.items():
        will = "" if choice.resources is None else f"{name} is to advertise {counted(choice.resources)}."
        outcomes[name] = {"changes": changes.lines(choice), "msg": " ".join([will, *choice.remarks]).strip()}
        plan.warnings += choice.effect.lines(name) if choice.effect.evicted else []
    result: Json = {"diff": plan.diff(), "nodes": outcomes}
    if check_mode:
        _foresee(ctx, plan, outcomes, options["wait"])
    else:
        try:
            changes.apply(ctx.api, plan, ctx.audit)
            for view in nodes.settle(lambda: nodes.views(ctx.api, list(asked)), timeout if options["wait"] else 0):
                failed = options["wait"] and view["state"] in nodes.UNMET
                outcomes[view["name"]].update(node=view, msg=nodes.summary(view), failed=failed)
            _run(parts, dry_run=True)  # All is checked before anything changes.
            made, warnings = _run(parts, dry_run=False)
        except FleetError as error:
            made, warnings, result["error"] = [], [], str(error)
    failures = [result["error"]] if "error" in result else []
    failures += [outcome["msg"] for outcome in outcomes.values() if outcome.get("failed")]
    result |= {"changes": plan.changes + made, "fleet_changes": plan.fleet_changes + made}
    result |= {"changed": bool(result["changes"]), "warnings": plan.warnings + warnings}
    states = [outcome.get("node", {}).get("state") for outcome in outcomes.values()]
    waiting = None in states or (options["wait"] and nodes.PENDING in states)
    result["settled"] = not (result["changed"] or failures or waiting)
    return {**result, "failed": True, "msg": "\n".join(failures)} if failures else result


def _foresee(ctx: Context, plan: changes.Plan, outcomes: Mapping[str, Json], wait: bool) -> None:
    """How each node will fare, as far as that is known: one that is offline takes nothing up, and a refusal stands."""
    for view in nodes.views(ctx.api, list(plan.choices)):
        name, outcome = view["name"], outcomes[view["name"]]
        if plan.after == plan.before and not plan.choices[name].labels:
            outcome["node"] = view
            if view["state"] in nodes.UNMET:
                outcome.update(msg=nodes.summary(view), failed=wait and view["state"] == nodes.FAILED)
        elif view["state"] != nodes.UNWATCHED and name in plan.offline:
            outcome.update(msg=nodes.summary({**view, "state": nodes.FAILED, "message": nodes.OFFLINE}), failed=wait)


def reservation_spec(entry: object) -> Spec:
    """From the options of the module `gpu_reservation`."""
    given = _fields(entry, "reservation", ("gpus", "namespaces", "exclusive"))
    name = checked_name(given.get("name"))
    if _is_absent(given):
        return Spec(name, absent=True)
    return Spec.of(name, given.get("gpus", []), given.get("namespaces", []), given.get("exclusive", False))


def _node_specs(listed: Sequence[object]) -> dict[str, NodeSpec]:
    found: dict[str, NodeSpec] = {}
    for each in listed:
        given = fields.keyed(each, "A node", ("name", "time_slicing", "mig"))
        if (name := as_node_name(given.get("name"))) in found:
            raise BadSetting(f"The node {name}", "is listed twice", "Give each once.")
        found[name] = NodeSpec.of(name, given.get("time_slicing"), given.get("mig"))
    return found


def _parts(ctx: Context, options: Mapping[str, Any], only: Collection[str] | None) -> _Parts:
    parts: _Parts = {}
    for entry in options["pools"]:
        given = _fields(entry, "pool", ("quota", "open", "limits", "allow_busy"))
        name = pool.checked_name(given.get("name"))
        if (what := f"the pool {name}") in parts:
            raise BadSetting(what.capitalize(), "is listed twice", "Give each once.")
        if _is_absent(given):
            consent = as_bool(given.get("allow_busy", False), f"`allow_busy` of {name}")
            parts[what] = partial(pools.delete, ctx, name, consent)
        else:
            quota = pool.checked(name, given.get("quota"))[1]
            chosen = settings.given(name, given.get("open"), given.get("limits"))
            parts[what] = partial(pools.put, ctx, name, quota, **chosen)
    if specs := list(map(reservation_spec, options["reservations"])):
        parts["the reservations"] = partial(reservations.apply, ctx, specs, remember=True, only=only)
    if options["taint"] is not None:
        parts["the GPU taint"] = partial(taint.switch, ctx, as_bool(options["taint"], "The taint"))
    return parts


def _run(parts: _Parts, dry_run: bool, lenient: bool = False) -> tuple[list[str], list[str]]:
    """The changes and the warnings. With `lenient`, a part may rely on what the site playbook has yet to bring."""
    made: list[str] = []
    warnings: list[str] = []
    for what, run in parts.items():
        try:
            done = run(dry_run=dry_run)
        except NotYet as error:
            if not lenient:
                raise
            made.append(f"Set {what}")
            warnings.append(f"{what.capitalize()} cannot be checked yet. {error}")
            continue
        for each in done if isinstance(done, list) else [done]:
            made += each["changes"]
            warnings += each["warnings"]
    return made, warnings


def _fields(entry: object, kind: str, own: tuple[str, ...]) -> dict[str, object]:
    known = ("name", *own, "state")
    if not isinstance(entry, Mapping):
        raise BadSetting(f"A {kind}", "is not a mapping", f"Give it the keys {', '.join(known)}.")
    if unknown := [str(key)[:80] for key in entry if key not in known]:
        raise BadSetting(f"A {kind}", f"has the key {unknown[0]!r}", f"Use only {', '.join(known)}.")
    return {key: value for key, value in entry.items() if value is not None}


def _is_absent(given: Mapping[str, object]) -> bool:
    return (
        as_choice(given.get("state", "present"), f"`state` of {given.get('name')}", ("present", "absent")) == "absent"
    )
