"""The cards that can be switched, and how people name them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....base.errors import Refused
from ....base.pci_address import canonical
from ....base.values import BadSetting, Checker, as_text
from ...engine.system import Host
from ...hardware.driver_state import PROC
from ...hardware.iommu import HOST_BRIDGE, PCI_BRIDGES, Iommu, Verdict
from ...hardware.pci import DEVICES, Gpu, bus_order, find_functions, gpus_among
from ..guardian.status import read_status
from . import binding, service_status
from .binding import ANY, Binding
from .record import Entry, Record

BRIDGES = (*PCI_BRIDGES, HOST_BRIDGE)


@dataclass(frozen=True)
class Card:
    device: Gpu
    index: int | None
    """Its place in bus order among the NVIDIA cards, in whichever mode. None for another kind of device."""
    ids: dict[str, str]
    """By function."""
    entry: Entry | None
    uuid: str | None
    name: str | None

    @property
    def address(self) -> str:
        return self.device.address

    @property
    def is_foreign(self) -> bool:
        """On vfio-pci for somebody else's sake, such as a VM of the owner's."""
        return self.device.mode == "vfio" and self.entry is None

    def __str__(self) -> str:
        return f"{'GPU' if self.device.is_gpu else 'Device'} {self.address}"


class Bus:
    """The machine's cards as they are now."""

    def __init__(self, host: Host, record: Record) -> None:
        self.host, self.record = host, record
        self.functions = {function.address: function for function in find_functions(host)}
        self.iommu = Iommu(host, list(self.functions.values()))
        self._watched = {card["address"]: card for card in (read_status(host) or {}).get("cards", [])}
        self.followed = service_status.cards(host)
        self.gpus = [self._card(gpu, index) for index, gpu in enumerate(gpus_among(list(self.functions.values())))]

    def card(self, address: str) -> Card | None:
        """The card or other device that has a function at this address."""
        function = self.functions.get(address)
        if function is None or function.kind in BRIDGES:
            return None
        for card in self.gpus:
            if address in card.ids:
                return card
        taken = {name for card in self.gpus for name in card.ids}
        parts = [
            other
            for other in self.functions.values()
            if other.slot == function.slot and other.kind not in BRIDGES and other.address not in taken
        ]
        return self._card(Gpu(**vars(parts[0]), functions=tuple(part.address for part in parts)), None)

    def is_wholly_in_vfio(self, card: Card) -> bool:
        return all(self.functions[name].mode == "vfio" for name in card.ids)

    def recorded(self) -> list[Card]:
        """Those of the record that are still where they were."""
        found = (self.card(address) for address in sorted(self.record.cards, key=bus_order))
        return [card for card in found if card and card.entry]

    def strays(self) -> list[str]:
        return sorted(self.record.cards.keys() - {card.address for card in self.recorded()}, key=bus_order)

    def verdict(self, card: Card, company: Sequence[Card] = ()) -> Verdict:
        """Whether it could go to a VM, if the cards of `company` went too."""
        along = [name for other in company if other != card and self.share_a_group(card, other) for name in other.ids]
        return self.iommu.verdict(replace(card.device, functions=(*card.ids, *along)))

    def groups(self, card: Card) -> set[int]:
        return {group for name in card.ids if (group := self.functions[name].iommu_group) is not None}

    def share_a_group(self, card: Card, other: Card) -> bool:
        return bool(self.groups(card) & self.groups(other))

    def shows_a_picture(self, card: Card) -> bool:
        folder = self.host.path(f"{DEVICES}/{card.address}")
        plugged = (path.read_text().strip() == "connected" for path in folder.glob("drm/card*/card*-*/status"))
        return self.host.read(f"{DEVICES}/{card.address}/boot_vga") == "1" or any(plugged)

    def select(self, names: Sequence[object], others: bool) -> list[Card]:
        """With no names, every NVIDIA card."""
        check = Checker()
        found = [check.take(None, self._find, name, others) for name in names]
        if check.problems:
            raise Refused(check.problems)
        chosen = {card.address: card for card in found or self.gpus if card}
        return [chosen[address] for address in sorted(chosen, key=bus_order)]

    def for_host(self, card: Card) -> dict[str, Binding]:
        """Where each function goes when the card leaves vfio mode."""
        earlier = card.entry.earlier if card.entry else {}
        goals = {}
        for name in card.ids:
            known = earlier.get(name)
            goals[name] = known if known and not binding.FOR_VMS.is_met_by(known.driver) else Binding(ANY)
        if card.device.is_gpu and goals[card.address].driver != "nvidia" and binding.can_load(self.host, "nvidia"):
            goals[card.address] = Binding("nvidia")
        return goals

    def _card(self, device: Gpu, index: int | None) -> Card:
        ids = {name: f"{self.functions[name].vendor}:{self.functions[name].device_id}" for name in device.functions}
        entry = self.record.cards.get(device.address)
        if entry and entry.ids[device.address] != ids[device.address]:
            entry = None
        uuid, name = (entry.uuid, entry.name) if entry and device.mode != "nvidia" else self._identity(device)
        return Card(device, index, ids, entry, uuid, name)

    def _identity(self, device: Gpu) -> tuple[str | None, str | None]:
        watched = self._watched.get(device.address, {})
        if watched.get("uuid"):
            return watched["uuid"], watched.get("name")
        text = self.host.read(f"{PROC}/gpus/{device.address}/information") or ""
        uuid, name = (re.search(rf"^{key}:\s*(.+)", text, re.MULTILINE) for key in ("GPU UUID", "Model"))
        # The driver shows question marks for a card that nothing has opened yet.
        return (uuid[1].strip(), name[1].strip()) if uuid and name and "?" not in uuid[1] else (None, None)

    def _find(self, value: object, others: bool) -> Card | None:
        text = str(value) if type(value) is int else as_text(value, "A card's name")
        if address := canonical(text):
            card = self.card(address)
            if card and not (card.device.is_gpu or others or card.entry):
                fix = "If it is meant, pass --allow-other-devices, or set vfio_mode_allow_other_devices=true."
                raise BadSetting(str(self.functions[address]), "is no NVIDIA card", fix)
        elif re.fullmatch(r"[0-9]{1,4}", text):
            card = next((card for card in self.gpus if card.index == int(text)), None)
        else:
            uuid = f"gpu-{text.lower().removeprefix('gpu-')}"
            card = next((card for card in self.gpus if (card.uuid or "").lower() == uuid), None)
        if card is None:
            listed = ", ".join(f"{card.index}: {card.address} ({card.uuid or 'UUID unknown'})" for card in self.gpus)
            several = " For several, repeat --gpu." if "," in text else ""
            raise BadSetting("This machine", f"has no card {text!r}", f"Its cards are {listed or 'none'}.{several}")
        return card
