"""Changing the fleet's settings and its nodes' choices. Everything is checked before the first write."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...kube.client import Json, KubeClient
from ...kube.errors import ApiRefused, Conflict
from ...kube.paths import NODES
from ...nodes.holds import NoSuchNode
from . import nodes
from .effects import Effect
from .names import CONFIG_MAP, MIG_LABEL, SLICING_LABEL, BadConfig, UnknownName
from .nodes import Choice, Node
from .settings import COLLECTION, KEY, PATH, Settings, listed
from .wishes import FleetWish, NodeWish

# Every guardian holds them in memory, and a ConfigMap takes 1 MiB.
MOST_STORED_BYTES = 512 * 1024
_ATTEMPTS = 10
_TOPICS = {SLICING_LABEL: "time-slicing", MIG_LABEL: "MIG layout"}


@dataclass
class Plan:
    wish: FleetWish
    before: Settings
    after: Settings
    choices: dict[str, Choice] = field(default_factory=dict)
    affected: list[str] = field(default_factory=list)
    """Nodes that were not named, and that will be cut otherwise all the same."""
    warnings: list[str] = field(default_factory=list)
    effects: dict[str, Effect] = field(default_factory=dict)

    @property
    def evicts(self) -> list[str]:
        return [pod for effect in self.effects.values() for pod in effect.evicted]

    @property
    def fleet_changes(self) -> list[str]:
        found = []
        for kind, old, new in (
            ("time-slicing", self.before.slicing_configs, self.after.slicing_configs),
            ("MIG", self.before.mig_configs, self.after.mig_configs),
        ):
            for name in sorted(name for name in old | new if old.get(name) != new.get(name)):
                verb = "add" if name not in old else "change" if name in new else "remove"
                found.append(f"{verb} the {kind} configuration {name}")
        for what, was, now in (
            ("the default time-slicing", self.before.default_slicing, self.after.default_slicing),
            ("the default MIG layout", self.before.default_mig, self.after.default_mig),
            ("the MIG strategy", self.before.mig_strategy, self.after.mig_strategy),
            ("eviction for MIG changes", *("on" if each.mig_evict else "off" for each in (self.before, self.after))),
        ):
            if was != now:
                found.append(f"set {what} to {now or 'none'}")
        return found

    @property
    def changes(self) -> list[str]:
        return [*self.fleet_changes, *(line for choice in self.choices.values() for line in lines(choice))]

    def diff(self) -> list[Json]:
        parts = [(CONFIG_MAP, self.before.dump(), self.after.dump())]
        parts += [
            (f"labels of {c.name}", c.before, c.before | {k: v or "" for k, v in c.labels.items()})
            for c in self.choices.values()
        ]
        return [
            {"before_header": title, "after_header": title, "before": _text(before), "after": _text(after)}
            for title, before, after in parts
            if before != after
        ]


def lines(choice: Choice) -> list[str]:
    return [
        f"set the {_TOPICS[key]} of {choice.name} to {name or 'the default'}" for key, name in choice.labels.items()
    ]


def plan(api: KubeClient, wish: FleetWish, asked: Mapping[str, NodeWish]) -> Plan:
    """A named node that cannot have its setting stops everything. Any other only warns: it may claim any cards."""
    before = nodes.read_settings(api)
    made = Plan(wish, before, _sized(wish.onto(before)), warnings=list(wish.notes))
    everyone = api.by_name(NODES)
    refusals = []
    for name, own in asked.items():
        if not (node := everyone.get(name)):
            refusals.append(str(NoSuchNode(name)))
            continue
        try:
            made.choices[name] = nodes.consider(node, made.after, own.slicing, own.mig, made.after != before)
            made.effects[name] = made.choices[name].effect
        except BadConfig as error:
            # A label that was wrong already is that node's trouble alone.
            if own == NodeWish() and _outcome(node, before) == _outcome(node, made.after):
                effect = nodes.under_way(node, made.after)
                made.choices[name] = Choice(name, {}, nodes.labels_of(node), None, [str(error)], effect)
                made.effects[name] = effect
            else:
                refusals.append(str(error))
    others = [node for name, node in everyone.items() if name not in asked and nodes.is_concerned(node)]
    refusals += _still_chosen(made, others)
    if refusals:
        raise BadConfig("\n".join(refusals) + " Nothing was changed.")
    for node in others if made.after != before else ():
        name, differs = node["metadata"]["name"], _outcome(node, before) != _outcome(node, made.after)
        try:
            made.effects[name] = nodes.consider(node, made.after, anew=True).effect
        except BadConfig as error:
            made.effects[name] = nodes.under_way(node, made.after)
            made.warnings += [f"{error} It keeps the setting that it has."] * differs
        if differs or made.effects[name].evicted:
            made.affected.append(name)
            made.warnings += made.effects[name].lines(name)
    return made


def apply(api: KubeClient, made: Plan, log: Callable[..., None]) -> None:
    """A node gets its own choice before a new default, and loses it after, so that it never starts on a third."""

    def relabel(removing: bool) -> None:
        for choice in made.choices.values():
            if labels := {key: name for key, name in choice.labels.items() if (name is None) == removing}:
                nodes.relabel(api, choice.name, labels)
                log("sharing.choose", choice.name, labels=labels)

    relabel(removing=False)
    if made.after != made.before:
        _store(api, made.wish)
        log("sharing.settings", CONFIG_MAP, changes=made.fleet_changes)
    relabel(removing=True)


def change_fleet(api: KubeClient, options: Mapping[str, Any], dry_run: bool, log: Callable[..., None]) -> Json:
    made = plan(api, FleetWish.of(options), {})
    if not dry_run:
        apply(api, made, log)
    return {
        "changed": bool(made.changes),
        "changes": made.changes,
        "warnings": made.warnings,
        "affected": made.affected,
        "evicts": made.evicts,
    }


def overview(api: KubeClient, name: str | None = None) -> Json:
    stored = nodes.read_settings(api)
    settings = {
        "time_slicing_configs": stored.slicing_configs,
        "mig_configs": stored.mig_configs,
        "default_time_slicing": stored.default_slicing,
        "default_mig": stored.default_mig,
        "mig_strategy": stored.mig_strategy,
        "mig_evict": stored.mig_evict,
    }
    return {"settings": settings, "nodes": nodes.views(api, None if name is None else [name])}


def describe(choice: Choice) -> Json:
    return {
        "changed": choice.changed,
        "changes": lines(choice),
        "resources": choice.resources,
        "notes": choice.remarks,
        "evicts": choice.effect.evicted,
    }


def _store(api: KubeClient, wish: FleetWish) -> None:
    """Compare and swap, so that another admin's change stays."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        stored = nodes.read_stored(api)
        wanted = _sized(wish.onto(Settings.from_object(stored))).to_object()
        try:
            if stored:
                api.request("PUT", PATH, {**stored, "data": {**stored.get("data", {}), **wanted["data"]}})
            else:
                api.request("POST", COLLECTION, wanted)
        except ApiRefused as error:
            if not isinstance(error, Conflict) or not attempts_left:
                raise
        else:
            return


def _sized(settings: Settings) -> Settings:
    if len(settings.to_object()["data"][KEY]) > MOST_STORED_BYTES:
        fix = "Remove some with `gpufleet sharing unload`. Nothing was changed."
        raise BadConfig(f"The named configurations would take more than {MOST_STORED_BYTES >> 10} KiB. {fix}")
    return settings


def _still_chosen(made: Plan, others: list[Node]) -> list[str]:
    refusals = []
    for label, old, new, find in (
        (SLICING_LABEL, made.before.slicing_configs, made.after.slicing_configs, made.after.slicing),
        (MIG_LABEL, made.before.mig_configs, made.after.mig_configs, made.after.mig),
    ):
        for name in sorted(old.keys() - new.keys()):
            with suppress(BadConfig):
                find(name)
                continue  # A built-in one takes its place.
            if users := [node["metadata"]["name"] for node in others if nodes.labels_of(node)[label] == name]:
                refusals.append(
                    f"{name} is still chosen by {listed(users)}. Choose another with `gpufleet sharing set`."
                )
    return refusals


def _outcome(node: Node, settings: Settings) -> object:
    try:
        labels, found = nodes.labels_of(node), nodes.preview_node(node, settings)
        strict = settings.slicing(labels[SLICING_LABEL]).fail_requests_greater_than_one
        # With no layout left to follow, a card goes back to a shape that its guardian may not publish.
        follows = any(gpu.mig_capable for gpu in found.gpus) and settings.mig(labels[MIG_LABEL]) is not None
        return found.offers, strict, follows
    except BadConfig as error:
        return error.name if isinstance(error, UnknownName) else str(error)


def _text(data: object) -> str:
    return json.dumps(data, indent=2, sort_keys=True) + "\n"
