"""Which cards may change mode when the cluster asks. Only the machine's own files decide that."""

from __future__ import annotations

from ....base.errors import Problem
from ...engine.manifest import Manifest
from ...engine.system import Host
from ...hardware import display_module
from ..protection.settings import ROLE as PROTECTION
from . import services
from .cards import Bus, Card
from .layout import KVM, SERVICE

DISPLAY = "it drives this machine's display"


def is_lent(host: Host) -> bool:
    return Manifest(host).has(PROTECTION)


def is_allowed(bus: Bus, card: Card) -> bool:
    """What an admin allowed before a machine was lent counts no longer."""
    record = bus.record
    named = record.on_demand.get(card.address) == card.ids[card.address]
    return named and (card.address in record.owner or not is_lent(bus.host))


def unfit(bus: Bus, card: Card) -> str:
    """Why it cannot go back and forth, whoever allows it."""
    if bus.shows_a_picture(card):
        return DISPLAY
    if card.is_foreign:
        return "something else has given it to vfio-pci"
    if not (verdict := bus.verdict(card)).ok:
        return " ".join(problem.message for problem in verdict.problems).rstrip(".") or "its IOMMU group is unknown"
    return "" if bus.host.exists(KVM) else f"this machine has no {KVM}"


def obstacle(bus: Bus, card: Card) -> str:
    """Why the cluster may not ask for its other mode now. Empty if it may."""
    if not is_allowed(bus, card):
        return "that is not allowed on its machine"
    if services.display_module_holds(bus.host, [card.address]) and display_module.is_used(bus.host):
        return f"a desktop or the console keeps every card open, through {display_module.NAME}"
    followed = bus.followed.get(card.address)
    return unfit(bus, card) or (followed["withheld"] if followed else f"{SERVICE} is not running")


def refusal(card: Card, why: str, fix: str = "") -> Problem:
    return Problem("not_on_demand", f"{card} cannot change mode on demand: {why}.", fix)
