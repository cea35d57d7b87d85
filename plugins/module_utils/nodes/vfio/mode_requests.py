"""The cluster asks a node to switch cards, and the node answers. Each is one annotation on its Node.

A node switches only the cards that were allowed on the machine itself. It may write either, so neither is trusted.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...base.pci_address import canonical
from ...base.values import printable
from ...kube.client import KubeClient
from ...kube.paths import NODES, member
from ..names import GROUP
from .passthrough_states import LONGEST_TEXT, MOST_CARDS

REQUEST, ANSWER = f"{GROUP}/mode-request", f"{GROUP}/mode-answer"
FORMAT = 1
NVIDIA, VFIO = "nvidia", "vfio"
_UNREADABLE = (KeyError, TypeError, ValueError, OverflowError, RecursionError)


class Request(NamedTuple):
    """Any `cards` of those at `addresses` will do. `at` is in seconds since 1970, by a server's clock."""

    id: str
    mode: str
    addresses: tuple[str, ...]
    at: float
    cards: int


class Answer(NamedTuple):
    """Without a refusal the cards are in that mode, and the Node says so."""

    id: str
    refusal: str
    failed: bool = False
    """It began the switch, and had to undo it."""


def last(node: Mapping[str, Any]) -> Request | None:
    with suppress(*_UNREADABLE):
        found = _document(node, REQUEST)
        addresses = tuple(filter(None, (canonical(str(each)) for each in found["addresses"][:MOST_CARDS])))
        if found["mode"] in (NVIDIA, VFIO) and 0 < (cards := int(found["cards"])) <= len(addresses):
            return Request(str(found["id"])[:64], found["mode"], addresses, int(found["at"]), cards)
    return None


def answer(node: Mapping[str, Any]) -> Answer | None:
    """To the last request."""
    with suppress(*_UNREADABLE):
        found, request = _document(node, ANSWER), last(node)
        if request and found["id"] == request.id:
            return Answer(request.id, printable(str(found["refusal"])[:LONGEST_TEXT]), found.get("failed") is True)
    return None


def pending(node: Mapping[str, Any]) -> Request | None:
    return None if answer(node) else last(node)


def ask(api: KubeClient, node: str, mode: str, addresses: Sequence[str], now: float, cards: int = 0) -> Request:
    """It takes the place of an earlier request. By default it is for all of those cards."""
    request = Request(secrets.token_hex(8), mode, tuple(addresses), int(now), cards or len(addresses))
    _write(api, node, REQUEST, request._asdict())
    return request


def reply(api: KubeClient, node: str, request: Request, refusal: str = "", failed: bool = False) -> None:
    _write(api, node, ANSWER, Answer(request.id, refusal[:LONGEST_TEXT], failed)._asdict())


def _document(node: Mapping[str, Any], annotation: str) -> Any:
    document = json.loads(node["metadata"]["annotations"][annotation])
    return document if document["version"] == FORMAT else {}


def _write(api: KubeClient, node: str, annotation: str, fields: Mapping[str, object]) -> None:
    text = json.dumps({"version": FORMAT, **fields}, separators=(",", ":"))
    api.patch(member(NODES, node), {"metadata": {"annotations": {annotation: text}}})
