"""Each card's state, as its node's guardian publishes it. A node may write anything there, so nothing is trusted."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypedDict

from ..host.guardian_settings import CARDS_ANNOTATION, CARDS_FORMAT

MOST_CARDS, LONGEST_TEXT = 64, 400


class CardState(TypedDict):
    address: str
    uuid: str | None
    name: str | None
    state: str
    reason: str
    pods: list[str]


def read(node: Mapping[str, Any]) -> list[CardState] | None:
    """None if the Node has no such annotation, or none that this release can read."""
    try:
        document = json.loads(node["metadata"]["annotations"][CARDS_ANNOTATION])
        return [_card(card) for card in document["cards"][:MOST_CARDS]] if document["version"] == CARDS_FORMAT else None
    except (KeyError, TypeError, ValueError, RecursionError):
        return None


def _card(card: Mapping[str, Any]) -> CardState:
    return CardState(
        address=_text(card["address"]),
        uuid=None if card["uuid"] is None else _text(card["uuid"]),
        name=None if card["name"] is None else _text(card["name"]),
        state=_text(card["state"]),
        reason=_text(card["reason"]),
        pods=[_text(pod) for pod in card["pods"][:MOST_CARDS]],
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value[:LONGEST_TEXT].encode(errors="replace").decode()
