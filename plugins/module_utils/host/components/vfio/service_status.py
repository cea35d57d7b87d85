"""What gpufleet-vm-cards.service says of each card, in a file that anyone on the machine may read."""

from __future__ import annotations

from contextlib import suppress
from typing import TypedDict

from ....base.errors import FleetError
from ...engine import sealed, stored
from ...engine.system import Host
from ..guardian.status import is_running
from .layout import STATUS

FORMAT = 1
_SHAPE = {"pid": int, "settled": bool, "problem": str, "cards": [{"address": str, "withheld": str, "pods": [str]}]}


class CardStatus(TypedDict):
    address: str
    uuid: str | None
    for_vms: bool
    """Whether gpufleet has put it in vfio mode."""
    allowed: bool
    """Whether it may change mode on demand."""
    withheld: str
    """Why its owner does not lend it now."""
    pods: list[str]
    """Those of the VMs that have it."""


class Status(TypedDict):
    pid: int
    cards: list[CardStatus]
    reclaims: dict[str, float | None] | None
    """The record that it has followed."""
    grace: int
    """The most seconds that a VM gets to shut down."""
    settled: bool
    """No switch is under way, and it knows of every VM that has a card."""
    problem: str
    """Why it has not finished a switch, or given a card back to its owner."""


def live(host: Host) -> Status | None:
    """None unless the service runs."""
    with suppress(FleetError):
        found: Status | None = sealed.read(host.path(STATUS), FORMAT, lambda data: stored.shaped(data, _SHAPE))
        return found if found and is_running(found["pid"]) else None
    return None


def cards(host: Host) -> dict[str, CardStatus]:
    status = live(host)
    return {card["address"]: card for card in status["cards"]} if status else {}
