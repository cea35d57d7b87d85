"""Time-slicing and MPS, in the format of NVIDIA's device plugin."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from ...nodes.resources import MIG_PREFIX, MOST_SLICES, NVIDIA, WHOLE, may_be_card
from . import fields
from .names import STRATEGIES, BadConfig, plain

# Kubelet takes a resource's devices in one message of at most 4 MiB. A slice takes up to 68 bytes of it: 49 for its
# UUID::NUMBER, 11 for its health, 6 for its NUMA node, and 2 around them.
MOST_REPLICAS = (4 << 20) // 68
KUBELETS_LIMIT = f"Kubelet takes at most {MOST_REPLICAS:,} of one resource on a node, which fill its message of 4 MiB."
_POLICY = "sharedDevicesAllocationPolicy"
BUILT_IN_PREFIX = "time-slice-"
USUAL_REPLICAS = (1, 2, 4, 10)
MPS_PREFIX, USUAL_SHARES = "mps-", (2, 4)
# As many clients as an MPS server takes.
MOST_SHARES = 48
_OPTIONS = ("renameByDefault", "failRequestsGreaterThanOne", "resources")
_OTHER_FLAGS = (
    "failOnInitError", "mpsRoot", "nvidiaDriverRoot", "nvidiaDevRoot", "gdrcopyEnabled", "gdsEnabled", "mofedEnabled",
    "useNodeFeatureAPI", "deviceDiscoveryStrategy", "gfd", "plugin",
)  # fmt: skip
_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_UUID = r"(gpu|mig)-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"


@dataclass(frozen=True)
class Rule:
    resource: str
    replicas: int
    devices: int | tuple[str, ...] | None = None
    """All of them, the first so many, or those with these indices and UUIDs."""
    rename: str = ""
    mps: bool = False


@dataclass(frozen=True)
class Slicing:
    name: str = ""
    rules: tuple[Rule, ...] = ()
    rename_by_default: bool = False
    fail_requests_greater_than_one: bool = False
    mig_strategy: str = ""
    packed: bool = False
    rename_shares: bool = False
    """As `rename_by_default`, for MPS."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What the document sets to no effect."""

    @classmethod
    def parse(cls, name: str, document: object) -> Slicing:
        if not document:
            raise BadConfig("The configuration is empty. For whole cards, write `version: v1` alone.")
        top = fields.keyed(document, "The configuration", ("version", "flags", "sharing", "resources", "imex"))
        fields.check_version(top.get("version", "v1"))
        notes = [f"{key} has no effect." for key in ("resources", "imex") if top.get(key)]
        strategy, packed = _flags(top.get("flags"), notes)
        if "sharing" not in top or top["sharing"] == {}:
            return cls(name, mig_strategy=strategy, packed=packed, notes=tuple(notes))
        sharing = fields.keyed(top["sharing"], "sharing", ("timeSlicing", "mps"))
        options: dict[str, Any] = {}
        rules: tuple[Rule, ...] = ()
        if sharing.get("timeSlicing") or not sharing.get("mps"):
            options = fields.keyed(sharing.get("timeSlicing"), "sharing.timeSlicing", _OPTIONS)
            listed = fields.entries(options.get("resources"), "sharing.timeSlicing.resources")
            rules = tuple(_rule(entry, f"resources[{number}]") for number, entry in enumerate(listed))
        shares, rename_shares = _mps(sharing["mps"], notes) if sharing.get("mps") else ((), False)
        rules += shares
        blanket = [rule.resource for rule in rules if rule.devices is None]
        for resource in blanket:
            if blanket.count(resource) > 1:
                raise BadConfig(f"{resource} is listed twice. Remove one, or say which `devices` each is for.")
        rename, fail = (fields.flag(options.get(key, False), key) for key in _OPTIONS[:2])
        return cls(name, rules, rename, fail, strategy, packed, rename_shares, tuple(notes))

    @classmethod
    def built_in(cls, name: str) -> Slicing | None:
        if shares := re.fullmatch(rf"{MPS_PREFIX}([1-9][0-9]?)", name):
            return cls(name, (Rule(WHOLE, int(shares[1]), mps=True),)) if int(shares[1]) <= MOST_SHARES else None
        found = re.fullmatch(rf"{BUILT_IN_PREFIX}([1-9][0-9]{{0,8}})", name)
        return cls(name, (Rule(WHOLE, int(found[1])),)) if found and int(found[1]) <= MOST_REPLICAS else None

    def document(self) -> dict[str, Any]:
        written: dict[str, Any] = {"version": "v1"}
        if self.mig_strategy:
            written["flags"] = {"migStrategy": self.mig_strategy}
        if self.packed:
            written.setdefault("flags", {})["plugin"] = {_POLICY: "packed"}
        for section, rename, fail in (
            ("timeSlicing", self.rename_by_default, self.fail_requests_greater_than_one),
            ("mps", self.rename_shares, True),
        ):
            if rules := [_written(rule) for rule in self.rules if rule.mps == (section == "mps")]:
                written.setdefault("sharing", {})[section] = dict(zip(_OPTIONS, (rename, fail, rules), strict=True))
        return written


WHOLE_CARDS = Slicing()


def is_packed(replicas: int, asked: bool) -> bool:
    """Whether a container gets its slices from as few cards as possible, and not one from each."""
    return replicas > (1 if asked else MOST_SLICES)


def _written(rule: Rule) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": rule.resource, "replicas": rule.replicas}
    if rule.devices is not None:
        entry["devices"] = list(rule.devices) if isinstance(rule.devices, tuple) else rule.devices
    if rule.rename:
        entry["rename"] = rule.rename
    return entry


def _flags(value: object, notes: list[str]) -> tuple[str, bool]:
    """The MIG strategy, and whether slices are packed. NVIDIA's examples all say `none`, so that is no choice."""
    flags = fields.keyed(value, "flags", ("migStrategy", *_OTHER_FLAGS))
    plugin = fields.mapping(flags.pop("plugin", None), "flags.plugin")
    policy = fields.word(fields.at(plugin, _POLICY))
    if policy not in ("", "distributed", "packed"):
        raise fields.bad(f"flags.plugin.{_POLICY}", policy, "Use distributed or packed.")
    notes += [f"flags.{key} has no effect." for key in _OTHER_FLAGS if flags.get(key) is not None]
    notes += [f"flags.plugin.{str(key)[:80]} has no effect." for key in plugin if not fields.has_key({key: 0}, _POLICY)]
    strategy = fields.word(flags.get("migStrategy"))
    if strategy not in ("", "none", *STRATEGIES):
        raise fields.bad("flags.migStrategy", strategy, "Use mixed, single or none.")
    return "" if strategy == "none" else strategy, policy == "packed"


def _mps(value: object, notes: list[str]) -> tuple[tuple[Rule, ...], bool]:
    """Its rules, and whether shares are renamed."""
    options, rules = fields.keyed(value, "sharing.mps", _OPTIONS), []
    for number, entry in enumerate(fields.entries(options.get("resources"), "sharing.mps.resources")):
        where = f"sharing.mps.resources[{number}]"
        fields.number(fields.at(fields.mapping(entry, where), "replicas"), f"{where}.replicas", 1, MOST_SHARES)
        if (rule := _rule(entry, where)).resource != WHOLE:
            raise fields.bad(f"{where}.name", rule.resource, f"MPS shares whole cards only. Use {WHOLE}.")
        rules.append(replace(rule, mps=True))
    if not fields.flag(options.get(_OPTIONS[1], True), _OPTIONS[1]):
        notes.append(f"sharing.mps.{_OPTIONS[1]} has no effect: a container can have one share only.")
    return tuple(rules), fields.flag(options.get(_OPTIONS[0], False), _OPTIONS[0])


def _rule(value: object, where: str) -> Rule:
    entry = fields.keyed(value, where, ("name", "replicas", "devices", "rename"))
    short = plain(fields.word(entry.get("name")).removeprefix("nvidia.com/"))
    if not re.fullmatch(r"gpu|mig-(\d+c\.)?\d+g\.\d+gb[a-z.-]{0,16}", short):
        fix = "Use nvidia.com/gpu, or a MIG resource such as nvidia.com/mig-1g.5gb."
        raise fields.bad(f"{where}.name", entry.get("name"), fix)
    if re.fullmatch(r"[0-9]+", count := fields.word(entry.get("replicas"))[:20]) and int(count) > MOST_REPLICAS:
        raise BadConfig(f"{where}.replicas is {count}. {KUBELETS_LIMIT} Use fewer, each standing for more.")
    replicas = fields.number(entry.get("replicas"), f"{where}.replicas", 1, MOST_REPLICAS)
    devices = _devices(entry.get("devices", "all"), f"{where}.devices")
    return Rule(NVIDIA + short, replicas, devices, _rename(entry.get("rename"), f"{where}.rename", NVIDIA + short))


def _rename(value: object, where: str, resource: str) -> str:
    """The name must not pass for that of something else."""
    if not (short := fields.word(value).removeprefix(NVIDIA)):
        return ""
    name = NVIDIA + short
    if not isinstance(value, str) or len(name) > 63 or not re.fullmatch(rf"{_WORD}(\.{_WORD})*", short):
        fix = "Use up to 52 letters, digits, hyphens and dots after nvidia.com/, such as nvidia.com/gpu-small."
        raise fields.bad(where, value, fix)
    kin = resource if re.match(r"mig-\d", short) or not resource.startswith(MIG_PREFIX) else MIG_PREFIX
    if not may_be_card(name) or short == "pgpu" or (name.startswith(MIG_PREFIX) and not name.startswith(kin)):
        raise fields.bad(where, value, f"That names another kind of device. Use one such as {resource}-small.")
    return name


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
