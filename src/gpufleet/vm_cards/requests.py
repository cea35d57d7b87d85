"""Whether the machine does what the cluster asks. The cluster's view is old and not trusted, so all is checked."""

from collections.abc import Callable

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Problem, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import CONFIG
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import on_demand
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus, Card
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.node import BY
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_journal
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio.mode_requests import VFIO, Request

# Whoever waited for an older request has been served otherwise, or has given up.
LONGEST_AGE = 600


def narrowed(bus: Bus, request: Request, is_given: Callable[[Card], bool]) -> Request:
    """To just so many cards. Those that a killed run has moved count, and then come those that nothing has."""
    if request.cards == len(request.addresses):
        return request
    ranks = {
        card.address: 1 + bool(on_demand.obstacle(bus, card) or _is_wanted(bus, card, request.mode) or is_given(card))
        for card in in_other_mode(bus, request)
    }
    chosen = sorted(request.addresses, key=lambda address: ranks.get(address, 0))[: request.cards]
    return request._replace(addresses=tuple(chosen))


def cards_to_move(bus: Bus, request: Request, node: Json, now: float) -> list[str]:
    """None if all are in that mode already. Raises Refused with every cause. The switch looks for their users."""
    if journal := load_journal(bus.host):
        raise _refused(f"The {journal} has not ended.")
    if missing := set(request.addresses) - {card.address for card in bus.gpus}:
        raise _refused(f"This machine has no card {', '.join(sorted(missing))}.")
    if not (cards := in_other_mode(bus, request)):
        return []
    if now - request.at > LONGEST_AGE:
        raise _refused(f"The request is {(now - request.at) // 60:.0f} minutes old by this machine's clock.")
    causes = ((card, on_demand.obstacle(bus, card) or _is_wanted(bus, card, request.mode)) for card in cards)
    if problems := [on_demand.refusal(card, why) for card, why in causes if why]:
        raise Refused(problems)
    for hold in holds.read(node):
        if (hold["holder"], hold["by"]) != (holds.MODE_SWITCH, BY):
            raise _refused(f"The node is held by {holds.describe(hold)}.")
    return [card.address for card in cards]


def in_other_mode(bus: Bus, request: Request) -> list[Card]:
    cards = (card for card in bus.gpus if card.address in request.addresses)
    return [card for card in cards if card.device.mode != request.mode or bool(card.entry) != (request.mode == VFIO)]


def _is_wanted(bus: Bus, card: Card, mode: str) -> str:
    """Why it must stay with the guardian, though nothing may have it open."""
    if mode != VFIO or not bus.host.exists(CONFIG):
        return ""
    cards = (live_status(bus.host) or {}).get("cards", [])
    if not (watched := next((each for each in cards if each["address"] == card.address), None)):
        return "the guardian is not running"
    if watched["state"] not in ("free", "lent"):
        return str(watched["reason"])
    if watched["reservation"]:
        return f"it is reserved for {watched['reservation']}"
    return "it is in MIG mode" if watched["mig_enabled"] else ""


def _refused(message: str) -> Refused:
    return Refused([Problem("not_now", message, "")])
