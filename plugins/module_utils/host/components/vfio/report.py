"""Each card's mode, for the Node and for people. It only reads files, and needs no root."""

from collections.abc import Sequence
from typing import Any

from ....nodes.vfio.passthrough_states import FOREIGN, Passthrough, PassthroughCard
from ...engine.system import Host
from . import on_demand
from .cards import Bus, Card
from .layout import KVM
from .record import load_journal, load_record

NO_KVM = (
    f"This machine has no {KVM}, so it can run no virtual machine. Turn on VT-x (Intel) or SVM (AMD) in the firmware, "
    "or nested virtualisation if it is a VM itself. It still serves containers."
)


def published(bus: Bus) -> Passthrough:
    return Passthrough(iommu=bus.iommu.enabled, kvm=bus.host.exists(KVM), cards=[_card(bus, card) for card in bus.gpus])


def status(host: Host, names: Sequence[str] = ()) -> dict[str, Any]:
    bus, journal = Bus(host, load_record(host)), load_journal(host)
    every = [*bus.gpus, *(other for other in bus.recorded() if not other.device.is_gpu)]
    cards = [
        {
            "index": card.index,
            **_card(bus, card),
            "mode": card.device.mode,
            "functions": {name: bus.functions[name].driver for name in card.ids},
            "display": bus.shows_a_picture(card),
            "at_boot": "vfio" if card.entry else None,
            "chosen_by_owner": card.address in bus.record.owner,
            "auto": (allowed := on_demand.is_allowed(bus, card)),
            "auto_obstacle": on_demand.obstacle(bus, card) if allowed else "",
        }
        for card in (bus.select(names, others=True) if names else every)
    ]
    return {**published(bus), "cards": cards, "unfinished": str(journal) if journal else None}


def _card(bus: Bus, card: Card) -> PassthroughCard:
    verdict, followed = bus.verdict(card), bus.followed.get(card.address)
    return PassthroughCard(
        address=card.address,
        pci_id=card.ids[card.address],
        mode=FOREIGN if card.is_foreign else card.device.mode,
        uuid=card.uuid,
        name=card.name,
        iommu_group=verdict.group,
        ok=verdict.ok,
        reasons=[str(problem) for problem in verdict.problems],
        allowed=on_demand.is_allowed(bus, card) and not on_demand.unfit(bus, card),
        on_demand=not on_demand.obstacle(bus, card),
        kept=bool(card.entry and followed and followed["withheld"]),
    )
