"""MIG layouts, in the format of NVIDIA's mig-parted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import fields
from .geometry import Gpu, Layout, Profile, place
from .names import BadConfig, Impossible, UnknownProfiles, config_name, plain
from .products import profiles_of

DISABLED, ENABLED, BALANCED = "all-disabled", "all-enabled", "all-balanced"
PROFILE = re.compile(r"[1-9][0-9]?g\.[0-9]{1,4}gb([+.-][a-z.]{1,16})?")
MOST_INSTANCES = 64
_KEYS = ("device-filter", "devices", "mig-enabled", "mig-devices")


@dataclass(frozen=True)
class Entry:
    enabled: bool
    counts: tuple[tuple[str, int], ...] | None = ()
    """None in a built-in configuration, whose counts follow from the card."""
    devices: tuple[int, ...] | None = None
    filters: tuple[str, ...] = ()

    def selects(self, gpu: Gpu) -> bool:
        if self.devices is not None and gpu.index not in self.devices:
            return False
        if self.filters and gpu.mig_capable and not gpu.pci_id:
            raise UnknownProfiles(gpu.index, gpu.name)
        whole = f"{as_filter(gpu.pci_id)}:{as_filter(gpu.subsystem_id)}"
        return not self.filters or any(
            whole.startswith(each if gpu.subsystem_id else each.partition(":")[0]) for each in self.filters
        )

    def document(self) -> dict[str, Any]:
        return {
            **({"device-filter": list(self.filters)} if self.filters else {}),
            "devices": "all" if self.devices is None else list(self.devices),
            "mig-enabled": self.enabled,
            **({"mig-devices": dict(self.counts or ())} if self.enabled else {}),
        }


@dataclass(frozen=True)
class MigConfig:
    name: str
    entries: tuple[Entry, ...]
    is_default: bool = False
    """A fleet's default passes over a node that has none of the cards that it is for. A node's own choice does not."""

    @classmethod
    def parse(cls, name: str, listed: object) -> MigConfig:
        found = fields.entries(listed, name)
        return cls(name, tuple(_entry(entry, f"{name}[{number}]") for number, entry in enumerate(found)))

    @classmethod
    def built_in(cls, name: str) -> MigConfig | None:
        if name in (DISABLED, ENABLED):
            return cls(name, (Entry(name == ENABLED),))
        if name == BALANCED or (name.startswith("all-") and PROFILE.fullmatch(name[4:]) and "+" not in name):
            return cls(name, (Entry(True, None),))
        return None

    def document(self) -> list[dict[str, Any]]:
        return [entry.document() for entry in self.entries]

    def layouts(self, gpus: Sequence[Gpu]) -> dict[int, Layout | None]:
        """What each card should have. As in mig-parted, the last entry that selects a card counts."""
        wanted, applies = {gpu.index: gpu.layout for gpu in gpus}, self.is_default or not gpus
        for gpu in gpus:
            entry = next((entry for entry in reversed(self.entries) if entry.selects(gpu)), None)
            if entry and (gpu.mig_capable or not entry.enabled or entry.devices is not None):
                wanted[gpu.index], applies = self._layout(entry, gpu), True
        if not applies:
            products = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
            why = "its devices and device-filter select none" if any(g.mig_capable for g in gpus) else "none has MIG"
            raise Impossible(f"{self.name} is not for these cards ({products}): {why}. Choose another configuration.")
        return wanted

    def _layout(self, entry: Entry, gpu: Gpu) -> Layout | None:
        if not entry.enabled:
            return None
        if not gpu.mig_capable:
            raise Impossible(f"{self.name} turns MIG on for {gpu}, which has no MIG. Take it out of `devices`.")
        if entry.counts == ():
            return ()
        if not (profiles := profiles_of(gpu)):
            raise UnknownProfiles(gpu.index, gpu.name)
        try:
            return place(profiles, dict(entry.counts or derived(self.name, profiles)), gpu.layout or ())
        except Impossible as error:
            raise Impossible(f"{self.name} does not fit {gpu}: {error}") from None


def parse_document(document: object) -> dict[str, MigConfig]:
    top = fields.keyed(document, "The file", ("version", "mig-configs"))
    fields.check_version(top.get("version"))
    if not (named := fields.mapping(top.get("mig-configs"), "mig-configs")):
        raise fields.bad("mig-configs", None, "Put at least one named configuration under it.")
    return {config_name(name): MigConfig.parse(config_name(name), listed) for name, listed in named.items()}


def built_in_names(profiles: Sequence[Profile]) -> list[str]:
    return [BALANCED, *(f"all-{plain(profile.name)}" for profile in profiles)] if profiles else []


def derived(name: str, profiles: Sequence[Profile]) -> tuple[tuple[str, int], ...]:
    """The counts that a built-in name stands for on a card with these profiles."""
    if name != BALANCED:
        most = {plain(profile.name): (profile.name, profile.most) for profile in profiles}
        return (most.get(name[4:], (name[4:], 1)),)
    # Two of the smallest, and one of each size above it that is less than the whole card, up to three slices.
    ordinary = sorted((each for each in profiles if each.name.endswith("gb")), key=lambda each: -each.size)
    smallest = {profile.slices: profile.name for profile in ordinary}
    sizes = [slices for slices in sorted(smallest) if slices <= 3 and slices < max(smallest)]
    if not sizes:
        raise Impossible("it has no small profiles to balance. Choose one of its profiles.")
    return tuple((smallest[slices], 2 if slices == sizes[0] else 1) for slices in sizes)


def as_filter(pci_id: str) -> str:
    vendor, _, device = pci_id.upper().partition(":")
    return f"0x{device}{vendor}"


def _entry(value: object, where: str) -> Entry:
    entry = fields.keyed(value, where, _KEYS)
    enabled = fields.flag(entry.get("mig-enabled"), f"{where}.mig-enabled")
    counts = _counts(entry.get("mig-devices"), f"{where}.mig-devices")
    if enabled and entry.get("mig-devices") is None:
        raise fields.bad(f"{where}.mig-devices", None, "List profiles with their counts, or write {} for none.")
    if counts and not enabled:
        raise BadConfig(f"{where} has mig-devices although mig-enabled is false. Change one of them.")
    return Entry(enabled, counts, _indices(entry.get("devices"), f"{where}.devices"), _filters(entry, where))


def _indices(value: object, where: str) -> tuple[int, ...] | None:
    if fields.word(value) == "all":
        return None
    if not isinstance(value, list):
        raise fields.bad(where, value, "Use all, or a list of indices such as [0, 1].")
    return tuple(fields.number(each, f"One of {where}", 0, fields.LAST_INDEX) for each in fields.entries(value, where))


def _filters(entry: dict[str, Any], where: str) -> tuple[str, ...]:
    value, where = entry.get("device-filter"), f"{where}.device-filter"
    if value in (None, "", []):
        return ()
    found = []
    for item in fields.entries(value if isinstance(value, list) else [value], where):
        # An inventory's YAML makes a number of an unquoted one.
        text = f"0x{item:08x}" if isinstance(item, int) else fields.word(item)
        if not re.fullmatch(r"0x[0-9a-f]{4}10de(:0x[0-9a-f]{8})?", text):
            raise fields.bad(where, item, 'Give the PCI device id and then NVIDIA\'s, such as "0x20B010DE".')
        found.append(text.upper().replace("X", "x"))
    return tuple(found)


def _counts(value: object, where: str) -> tuple[tuple[str, int], ...]:
    counts: dict[str, int] = {}
    for key, count in fields.mapping(value, where).items():
        name = re.sub(r"gb\.", "gb+", fields.word(key))
        if re.match(r"\d+c\.", name):
            fix = f"Use {name.partition('.')[2][:40]}, and time-slice it if need be."
            raise BadConfig(f"{where} has {name[:40]}, and splitting an instance's compute is not supported. {fix}")
        if not PROFILE.fullmatch(name):
            raise fields.bad(f"A profile in {where}", key, "Write it like 1g.5gb or 1g.5gb+me.")
        if name in counts:
            raise BadConfig(f"{where} has {name} twice. Remove one.")
        counts[name] = fields.number(count, f"The count of {name} in {where}", 0, MOST_INSTANCES)
    return tuple(sorted((name, count) for name, count in counts.items() if count))
