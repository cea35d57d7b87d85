"""The records that the guardian starts from. One that does not fit its type is damaged, and its copy is read."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.pci_address import canonical
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Layout, Placed, Profile
from msgspec import Struct, convert, field

from ..cluster.desired import Desired
from ..hardware.cards import Card


class BootRecord(Struct):
    cards: list[Card]
    in_use: set[str]
    unused_since: dict[str, float]
    deadlines: dict[str, float]
    cpu_pods: list[tuple[str, str, str]] = field(name="guests", default_factory=list)


class PlannerRecord(Struct):
    slicing: dict[str, Any] = field(name="time-slicing")
    mig: dict[str, Any]
    found: dict[str, list[tuple[int, int, str]] | None]
    profiles: dict[str, tuple[Profile, ...]]


def found_layouts(record: dict[str, Any]) -> dict[str, Layout | None]:
    """From the planner's record, the shape that each card had before the guardian first changed it."""
    found = convert(record, PlannerRecord).found
    return {uuid: None if rows is None else tuple(Placed(*row) for row in rows) for uuid, rows in found.items()}


def sharing(record: dict[str, Any]) -> dict[str, Any]:
    planned = convert(record["cuts"], PlannerRecord)
    for desired in (record["asked"], planned.slicing, planned.mig):
        Desired.from_record(desired)
    return record


def of_this_boot(record: dict[str, Any]) -> dict[str, Any]:
    if any(canonical(card.address) != card.address for card in convert(record, BootRecord).cards):
        raise ValueError("a card has no address")
    return record
