"""Sees that the cards which worked before an upgrade work again, with the MIG instances that they had."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...components.guardian.install import WORKING
from ...components.guardian.status import live_status
from ...engine.system import Host

Card = Mapping[str, Any]


def working(host: Host) -> list[str]:
    return [card["address"] for card in (live_status(host) or {}).get("cards", []) if card["state"] in WORKING]


def await_back(host: Host, expected: Collection[str], seconds: int, announce: Callable[[str], object]) -> list[str]:
    """Says what it waits for, and waits only for what can still come. Returns warnings."""
    status: dict[str, Any] = {}
    missing: list[str] = []

    def cards() -> list[Card]:
        return [card for card in status.get("cards", []) if card["address"] in expected]

    def settled() -> bool:
        nonlocal status, missing
        status, told = live_status(host) or {}, missing
        found = {card["address"]: _lack(card) for card in cards()}
        lacks = {address: found.get(address, "the guardian does not report it") for address in sorted(expected)}
        missing = [f"GPU {address}: {lack}" for address, lack in lacks.items() if lack]
        if any(map(_is_given_up, cards())):
            return True
        for line in (line for line in missing if line not in told):
            announce(f"wait for {line}")
        return not missing

    wait_until(settled, seconds, interval=1)
    if missing:
        found = "".join(f" {line}." for line in missing) + "".join(f" {each}" for each in status.get("problems", []))
        raise FleetError(f"A card that worked before does not now.{found} See `gpufleet node status`.")
    later = (card for card in cards() if card.get("lost"))
    return [f"GPU {card['address']} gets back {card['lost']} once its owner's use has ended." for card in later]


def _lack(card: Card) -> str:
    if card.get("lost") and card["state"] not in ("failed", "starting"):
        return "" if card["processes"] else f"it has not got back {card['lost']}"
    return "" if card["state"] in WORKING else card["reason"]


def _is_given_up(card: Card) -> bool:
    """The guardian withdraws a card whose instances it is going to make, unless somebody has it."""
    at_rest = card["state"] in ("free", "kept", "mig") and not (card["processes"] or card["pods"])
    return at_rest and bool(_lack(card))
