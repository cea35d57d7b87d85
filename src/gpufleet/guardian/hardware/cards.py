"""What is known about each card: where the PCI bus shows it, what NVML says of it, and its health."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import Gpu, bus_order

from .health import APPLICATION_XIDS, XID_OFF_THE_BUS, Health
from .nvml import Facts, Reading

READ_AFRESH = ("profiles", "instances")


@dataclass
class Card:
    address: str
    facts: Facts | None = None
    health: Health = field(default_factory=Health)
    gpu: Gpu | None = None
    """None once it has left the bus."""
    confirmed: bool = False
    """Whether `facts` were read since the card was last bound. Older ones may name another card's minor."""
    answering: bool = False
    index: int = 0
    """Its place on the bus. Unlike NVML's index, it stays when another card fails or goes to a VM."""
    subsystem_id: str | None = None
    binding: str = "unknown"
    """It changes whenever a driver takes the card anew."""

    @property
    def on_nvidia(self) -> bool:
        return self.gpu is not None and self.gpu.mode == "nvidia"

    @property
    def on_vfio(self) -> bool:
        return self.gpu is not None and self.gpu.mode == "vfio"

    @property
    def numa_node(self) -> int | None:
        return self.gpu.numa_node if self.gpu else None

    @property
    def pci_id(self) -> str | None:
        return f"{self.gpu.vendor}:{self.gpu.device_id}" if self.gpu and self.gpu.device_id else None

    @property
    def units(self) -> set[str]:
        """The UUIDs under which pods can have it."""
        return {self.facts.uuid, *(one.uuid for one in self.facts.instances)} if self.facts else set()

    @property
    def name(self) -> str:
        return f"{self.address} ({self.facts.uuid})" if self.facts else self.address

    def record(self) -> dict[str, Any]:
        facts = self.facts and {key: value for key, value in vars(self.facts).items() if key not in READ_AFRESH}
        return {"address": self.address, "facts": facts, "health": dict(vars(self.health))}


class Cards:
    def __init__(self, settings: Settings, known: Iterable[Card] = ()) -> None:
        self._settings = settings
        self._cards = {card.address: card for card in known}
        for card in self._cards.values():
            card.health.well_since = None  # Nobody watched it meanwhile.

    def all(self) -> list[Card]:
        return [self._cards[address] for address in sorted(self._cards, key=bus_order)]

    def see_bus(self, gpus: Iterable[Gpu], now: float, driver_had_its_chance: bool) -> None:
        found = {gpu.address: gpu for gpu in gpus}
        for address in found.keys() | self._cards.keys():
            card, gpu = self._cards.setdefault(address, Card(address)), found.get(address)
            card.gpu = gpu
            if card.on_nvidia:
                continue
            card.confirmed = card.answering = False
            if not gpu:
                self._fail(card, "it is no longer on the PCI bus", now)
            elif not card.on_vfio and (gpu.driver or driver_had_its_chance):
                self._fail(card, f"it is bound to {gpu.driver or 'no driver'}, not to the NVIDIA driver", now)
        for index, card in enumerate(self.all()):
            card.index = index

    def see_reading(self, reading: Reading, now: float) -> bool:
        """False if it only says that a sound card is as it was."""
        card = self._cards.get(reading.address)
        if card is None or not card.on_nvidia:
            return True
        if (
            card.answering
            and card.confirmed
            and reading.facts == card.facts
            and not (reading.xids or card.health.fault)
        ):
            return False
        card.answering = reading.facts is not None
        if reading.facts:
            self._identify(card, reading.facts)
        else:
            self._fail(card, reading.error, now)
        fatal = [xid for xid in reading.xids if xid not in APPLICATION_XIDS and xid not in self._settings.ignored_xids]
        for xid in fatal:
            if xid == XID_OFF_THE_BUS:
                # If it answers again it has been reset, so there is no damage to wait out.
                self._fail(card, f"it has dropped off the bus (Xid {xid})", now)
            else:
                card.health.fail(f"it reported Xid {xid}", self._settings.xid_recovery_seconds, now)
        if reading.facts and not fatal:
            card.health.answer(now)
        return True

    def _fail(self, card: Card, fault: str, now: float) -> None:
        # A card that has never answered in this boot is late, not unreliable: its first answer is enough.
        card.health.fail(fault, self._settings.recovery_seconds if card.facts else 0, now)

    def _identify(self, card: Card, facts: Facts) -> None:
        """Health belongs to the UUID, whichever address the card has."""
        if card.facts and card.facts.uuid != facts.uuid:
            card.health = Health()
        if not card.confirmed:
            for other in self.all():
                if other is not card and other.facts and other.facts.uuid == facts.uuid:
                    card.health, other.health, other.facts = other.health, Health(), None
                    if not other.gpu:
                        del self._cards[other.address]
        card.facts, card.confirmed = facts, True
