"""Each card's mode and fitness for VMs, as its node publishes them. A node may write anything, so none is trusted."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ...base.pci_address import canonical
from ...base.values import printable

ANNOTATION = "gpufleet.io/passthrough"
FORMAT = 1
MODES = ("nvidia", "vfio", "none")
# The mode of a card that something else has given to vfio-pci. It is not lent, so readers leave it out.
FOREIGN = "foreign"
MOST_CARDS, MOST_REASONS, LONGEST_TEXT = 64, 8, 400


class PassthroughCard(TypedDict):
    address: str
    pci_id: str
    """As `10de:2684`."""
    mode: str
    uuid: str | None
    name: str | None
    iommu_group: int | None
    ok: bool | None
    """Whether the card alone could go to a VM."""
    reasons: list[str]
    allowed: bool
    """Whether it may change mode on demand at all."""
    on_demand: bool
    """Whether the cluster may ask for its other mode now."""
    kept: bool
    """It is in vfio mode, and its owner keeps it from VMs for now."""


class Passthrough(TypedDict):
    iommu: bool | None
    kvm: bool
    cards: list[PassthroughCard]


def read(node: Mapping[str, Any]) -> Passthrough | None:
    """None if the Node has no such annotation, or none that this release can read. Malformed cards are left out."""
    document = _document(node)
    if document.get("version") != FORMAT or not isinstance(document.get("cards"), list):
        return None
    cards = {card["address"]: card for card in map(_card, document["cards"][:MOST_CARDS]) if card}
    return Passthrough(iommu=_truth(document.get("iommu")), kvm=document.get("kvm") is True, cards=list(cards.values()))


def in_vfio(node: Mapping[str, Any]) -> list[PassthroughCard]:
    found = read(node)
    return [card for card in found["cards"] if card["mode"] == "vfio"] if found else []


def foreign_models(node: Mapping[str, Any]) -> set[str]:
    return {str(card.get("pci_id")) for card in _written(node) if card.get("mode") == FOREIGN}


def handlers_models(node: Mapping[str, Any]) -> set[str]:
    """Those in vfio mode on a node of release 0.1.0, which only virt-handler can offer."""
    return {str(card.get("pci_id")) for card in _written(node) if card.get("mode") == "vfio" and "kept" not in card}


def describes(node: Mapping[str, Any], state: Passthrough) -> bool:
    """Whether the Node has this state, but for what follows the owner's wishes from moment to moment."""

    def lasting(cards: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        return [{key: None if key in ("on_demand", "kept") else card[key] for key in card} for card in cards]

    wanted = {"version": FORMAT, **state, "cards": lasting(state["cards"])}
    return {**_document(node), "cards": lasting(_written(node))} == wanted


def is_newer(node: Mapping[str, Any]) -> bool:
    version = _document(node).get("version")
    return isinstance(version, int) and version > FORMAT


def text(state: Passthrough) -> str:
    return json.dumps({"version": FORMAT, **state}, separators=(",", ":"))


def _document(node: Mapping[str, Any]) -> dict[str, Any]:
    try:
        document = json.loads(node["metadata"]["annotations"][ANNOTATION])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _written(node: Mapping[str, Any]) -> list[dict[str, Any]]:
    cards = _document(node).get("cards")
    return [card for card in cards[:MOST_CARDS] if isinstance(card, dict)] if isinstance(cards, list) else []


def _card(card: object) -> PassthroughCard | None:
    if not isinstance(card, dict):
        return None
    address, pci_id = canonical(_text(card.get("address")) or ""), _text(card.get("pci_id")) or ""
    if not address or not re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{4}", pci_id) or card.get("mode") not in MODES:
        return None
    group, reasons = card.get("iommu_group"), card.get("reasons")
    return PassthroughCard(
        address=address,
        pci_id=pci_id,
        mode=card["mode"],
        uuid=_text(card.get("uuid")),
        name=_text(card.get("name")),
        iommu_group=group if type(group) is int and 0 <= group < 2**31 else None,
        ok=_truth(card.get("ok")),
        reasons=list(filter(None, map(_text, reasons[:MOST_REASONS]))) if isinstance(reasons, list) else [],
        allowed=card.get("allowed") is True,
        on_demand=card.get("on_demand") is True,
        kept=card.get("kept") is True,
    )


def _text(value: object) -> str | None:
    return printable(value[:LONGEST_TEXT]) if isinstance(value, str) else None


def _truth(value: object) -> bool | None:
    return value if isinstance(value, bool) else None
