"""What the switch keeps in files: the cards that belong to VMs, and the switch that is under way."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from ....base.pci_address import canonical
from ...engine import stored
from ...engine.system import Host
from .binding import ANY, Binding
from .layout import BOOT_SCRIPT, JOURNAL, RECORD

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    """A card in vfio mode. NVML cannot name it there, so its UUID and name are kept from before."""

    ids: dict[str, str]
    """By function. Addresses shift when hardware is added, and then the entry must not catch another device."""
    earlier: dict[str, Binding]
    uuid: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class Record:
    cards: dict[str, Entry] = field(default_factory=dict)
    owner: list[str] = field(default_factory=list)
    """The cards whose mode, be it either, was chosen on the machine itself."""
    on_demand: dict[str, str] = field(default_factory=dict)
    """The cards whose mode the cluster may choose, each with its PCI id."""


@dataclass(frozen=True)
class Side:
    """One end of a switch."""

    bindings: dict[str, Binding]
    record: Record


@dataclass
class Journal:
    mode: str
    cards: list[str]
    before: Side
    after: Side
    services: list[str]
    """The units to stop, and to start again."""
    display_module: bool = False
    """Whether nvidia_drm is to be unloaded, and loaded again."""
    touched: bool = False
    """Whether a binding may have been changed."""
    undoing: bool = False
    unattended: bool = False
    """The service has begun it, and so must end it."""

    @property
    def goal(self) -> Side:
        return self.before if self.undoing else self.after

    def __str__(self) -> str:
        return f"switch of {', '.join(self.cards)} to {self.mode}"


def load_record(host: Host) -> Record:
    """With neither the file nor its copy, the boot script still names the cards, though not their earlier drivers."""
    with suppress(stored.Damaged):
        if found := stored.read(host.path(RECORD), FORMAT, _record):
            return found
    cards = {}
    for line in re.findall(r"\bcard((?: [0-9a-f:.]+=\w{4}:\w{4})+)$", host.read(BOOT_SCRIPT) or "", re.MULTILINE):
        ids = dict(word.split("=") for word in line.split())
        cards[min(ids)] = Entry(ids, dict.fromkeys(ids, Binding(ANY)))
    return Record(cards)


def load_journal(host: Host) -> Journal | None:
    def side(data: Mapping[str, Any]) -> Side:
        return Side(_bindings(data["bindings"]), _record(data["record"]))

    def journal(data: Mapping[str, Any]) -> Journal:
        return Journal(**{**data, "before": side(data["before"]), "after": side(data["after"])})

    return stored.read(host.path(JOURNAL), FORMAT, journal, "Reboot, which puts each card in its recorded mode.")


def save(host: Host, what: Record | Journal) -> None:
    path = RECORD if isinstance(what, Record) else JOURNAL
    host.path(path).parent.mkdir(parents=True, exist_ok=True)
    write = stored.write if isinstance(what, Record) else stored.replace
    write(host.path(path), (json.dumps({"version": FORMAT, **asdict(what)}, indent=1) + "\n").encode(), 0o644)


def _record(data: Mapping[str, Any]) -> Record:
    cards = {key: Entry(**{**entry, "earlier": _bindings(entry["earlier"])}) for key, entry in data["cards"].items()}
    for address, entry in cards.items():
        # These become words of the boot script.
        sound = all(canonical(key) == key and re.fullmatch(r"\w{4}:\w{4}", ids) for key, ids in entry.ids.items())
        if not sound or address not in entry.ids or entry.ids.keys() != entry.earlier.keys():
            raise ValueError
    return Record(cards, stored.shaped(data["owner"], [str]), stored.shaped(data.get("on_demand", {}), {str: str}))


def _bindings(data: Mapping[str, Any]) -> dict[str, Binding]:
    return {address: Binding(*stored.shaped(fields, [(None, str)])) for address, fields in data.items()}
