"""The MIG instances that each card had when it was last seen. No instance outlasts the driver, so they are remade."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...engine import sealed, stored
from ...engine.system import Host
from .settings import STATE_DIR
from .status import live_status

SHAPES = f"{STATE_DIR}/shapes.json"
FORMAT = 1


def cards_in(record: Mapping[str, Any]) -> dict[str, Any]:
    """By UUID: `layout` has each instance's start, size and profile, and `binding` is the driver's hold on the card."""
    cards = dict(stored.shaped(record["cards"], {str: {"layout": [[object]], "binding": str}}))
    if any([type(part) for part in row] != [int, int, str] for card in cards.values() for row in card["layout"]):
        raise ValueError("an instance has no place or no profile")
    return cards


def note(host: Host) -> None:
    """Before the driver is unloaded, see that the record has every instance that the guardian reports."""
    known: dict[str, Any] = {}
    with suppress(stored.Damaged):
        known = sealed.read(host.path(SHAPES), FORMAT, cards_in) or {}
    missing = {
        uuid: {"layout": layout, "binding": ""}
        for uuid, layout in _layouts(host).items()
        if known.get(uuid, {}).get("layout") != layout
    }
    if missing:
        stored.write(host.path(SHAPES), sealed.content(FORMAT, {"cards": {**known, **missing}}), 0o644)


def warning(host: Host) -> str:
    """What a change of the driver does to this machine's instances. Empty if it has none."""
    counts = Counter(profile for layout in _layouts(host).values() for _, _, profile in layout)
    listed = ", ".join(f"{count} x {profile}" for profile, count in sorted(counts.items()))
    return listed and f"Its MIG instances ({listed}) end with the old driver, and are made again under the new one."


def _layouts(host: Host) -> dict[str, list[list[Any]]]:
    return {
        card["uuid"]: [[one["start"], one["size"], one["profile"]] for one in card["instances"]]
        for card in (live_status(host) or {}).get("cards", [])
        if card.get("instances")
    }
