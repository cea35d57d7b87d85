"""Time-slicing, in the format of NVIDIA's device plugin."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from ...nodes.resources import WHOLE
from . import fields
from .names import STRATEGIES, BadConfig, plain

MOST_REPLICAS = 1000
BUILT_IN_PREFIX = "time-slice-"
USUAL_REPLICAS = (1, 2, 4, 10)
_OPTIONS = ("renameByDefault", "failRequestsGreaterThanOne", "resources")
_OTHER_FLAGS = (
    "failOnInitError", "mpsRoot", "nvidiaDriverRoot", "nvidiaDevRoot", "gdrcopyEnabled", "gdsEnabled", "mofedEnabled",
    "useNodeFeatureAPI", "deviceDiscoveryStrategy", "gfd", "plugin",
)  # fmt: skip
_UUID = r"(gpu|mig)-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"


@dataclass(frozen=True)
class Rule:
    resource: str
    replicas: int
    devices: int | tuple[str, ...] | None = None
    """All of them, the first so many, or those with these indices and UUIDs."""


@dataclass(frozen=True)
class Slicing:
    name: str = ""
    rules: tuple[Rule, ...] = ()
    rename_by_default: bool = False
    fail_requests_greater_than_one: bool = False
    mig_strategy: str = ""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What the document sets to no effect."""

    @classmethod
    def parse(cls, name: str, document: object) -> Slicing:
        if not document:
            raise BadConfig("The configuration is empty. For whole cards, write `version: v1` alone.")
        top = fields.keyed(document, "The configuration", ("version", "flags", "sharing", "resources", "imex"))
        fields.check_version(top.get("version", "v1"))
        notes = [f"{key} has no effect." for key in ("resources", "imex") if top.get(key)]
        strategy = _flags(top.get("flags"), notes)
        if "sharing" not in top or top["sharing"] == {}:
            return cls(name, mig_strategy=strategy, notes=tuple(notes))
        sharing = fields.keyed(top["sharing"], "sharing", ("timeSlicing", "mps"))
        if sharing.get("mps"):
            raise BadConfig("sharing.mps is set, and MPS is not supported. Use sharing.timeSlicing, or MIG.")
        options = fields.keyed(sharing.get("timeSlicing"), "sharing.timeSlicing", _OPTIONS)
        listed = fields.entries(options.get("resources"), "sharing.timeSlicing.resources")
        rules = tuple(_rule(entry, f"resources[{number}]", notes) for number, entry in enumerate(listed))
        blanket = [rule.resource for rule in rules if rule.devices is None]
        for resource in blanket:
            if blanket.count(resource) > 1:
                raise BadConfig(f"{resource} is listed twice. Remove one, or say which `devices` each is for.")
        rename, fail = (fields.flag(options.get(key, False), key) for key in _OPTIONS[:2])
        return cls(name, rules, rename, fail, strategy, tuple(notes))

    @classmethod
    def built_in(cls, name: str) -> Slicing | None:
        found = re.fullmatch(rf"{BUILT_IN_PREFIX}([1-9][0-9]{{0,3}})", name)
        return cls(name, (Rule(WHOLE, int(found[1])),)) if found and int(found[1]) <= MOST_REPLICAS else None

    def document(self) -> dict[str, Any]:
        written: dict[str, Any] = {"version": "v1"}
        if self.mig_strategy:
            written["flags"] = {"migStrategy": self.mig_strategy}
        if self.rules:
            values = (self.rename_by_default, self.fail_requests_greater_than_one, list(map(_written, self.rules)))
            written["sharing"] = {"timeSlicing": dict(zip(_OPTIONS, values, strict=True))}
        return written


WHOLE_CARDS = Slicing()


def _written(rule: Rule) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": rule.resource, "replicas": rule.replicas}
    if rule.devices is not None:
        entry["devices"] = list(rule.devices) if isinstance(rule.devices, tuple) else rule.devices
    return entry


def _flags(value: object, notes: list[str]) -> str:
    """The MIG strategy. NVIDIA's examples all say `none`, so that is no choice."""
    flags = fields.keyed(value, "flags", ("migStrategy", *_OTHER_FLAGS))
    notes += [f"flags.{key} has no effect." for key in _OTHER_FLAGS if flags.get(key) is not None]
    for key, policy in fields.mapping(flags.get("plugin"), "flags.plugin").items():
        if fields.word(key) == "shareddevicesallocationpolicy" and fields.word(policy) not in ("", "distributed"):
            raise fields.bad(f"flags.plugin.{key}", policy, "Slices go to the least loaded card. Remove that line.")
    strategy = fields.word(flags.get("migStrategy"))
    if strategy not in ("", "none", *STRATEGIES):
        raise fields.bad("flags.migStrategy", strategy, "Use mixed, single or none.")
    return "" if strategy == "none" else strategy


def _rule(value: object, where: str, notes: list[str]) -> Rule:
    entry = fields.keyed(value, where, ("name", "replicas", "devices", "rename"))
    short = plain(fields.word(entry.get("name")).removeprefix("nvidia.com/"))
    if not re.fullmatch(r"gpu|mig-(\d+c\.)?\d+g\.\d+gb[a-z.-]{0,16}", short):
        fix = "Use nvidia.com/gpu, or a MIG resource such as nvidia.com/mig-1g.5gb."
        raise fields.bad(f"{where}.name", entry.get("name"), fix)
    if entry.get("rename"):
        notes.append(f"{where}.rename has no effect, as in NVIDIA's plugin. Use renameByDefault.")
    replicas = fields.number(entry.get("replicas"), f"{where}.replicas", 1, MOST_REPLICAS)
    return Rule(f"nvidia.com/{short}", replicas, _devices(entry.get("devices", "all"), f"{where}.devices"))


def _devices(value: object, where: str) -> int | tuple[str, ...] | None:
    if isinstance(value, list):
        return tuple(dict.fromkeys(_device(item, where) for item in fields.entries(value, where)))
    if fields.word(value) == "all":
        return None
    if not re.fullmatch(r"[1-9][0-9]?", fields.word(value)):
        raise fields.bad(where, value, "Use all, a number of devices, or a list such as [0, 1].")
    return int(fields.word(value))


def _device(value: object, where: str) -> str:
    text = fields.word(value)
    if found := re.fullmatch(_UUID, text):
        return f"{found[1].upper()}-{found[2]}"
    if (found := re.fullmatch(r"(0|[1-9][0-9]?)(:[0-9])?", text)) and int(found[1]) <= fields.LAST_INDEX:
        return text
    fix = "Use a card's index, an instance's in quotes (\"0:1\"), or a whole UUID."
    raise fields.bad(f"One of {where}", value, fix)
