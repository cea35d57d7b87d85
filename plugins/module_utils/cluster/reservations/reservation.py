"""A GpuReservation: the cards that it names, and the namespaces that may claim them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...base.values import BadSetting, as_text
from ...nodes.names import GROUP, VERSION
from ...nodes.resources import RESERVED_PREFIX
from ..policy import Object, crd

KIND, PLURAL = "GpuReservation", "gpureservations"
PATH = f"/apis/{GROUP}/{VERSION}/{PLURAL}"
LABEL = f"{GROUP}/reservation"
# The name is part of a device plugin's socket path, which has room for 107 bytes.
LONGEST_NAME = 40
MOST_CARDS, MOST_NAMESPACES = 1024, 256
DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
NODE_NAME = "[a-z0-9]([-.a-z0-9]{0,178}[a-z0-9])?"
UUID = "GPU-[-0-9A-Za-z]{1,59}"


class Card(NamedTuple):
    """`selector` is what was typed after the node's name. It lets a playbook mean the same card at its next run."""

    node: str
    uuid: str
    selector: str = ""

    @property
    def key(self) -> tuple[str, str]:
        """With the node, since a node may publish any UUID, and another's too."""
        return self.node, self.uuid

    def __str__(self) -> str:
        return f"The card {self.uuid} of {self.node}"


@dataclass(frozen=True)
class Reservation:
    display_name: str
    cards: tuple[Card, ...] = ()
    namespaces: tuple[str, ...] = ()
    exclusive: bool = False
    stored: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.display_name.lower()

    @property
    def resource(self) -> str:
        return RESERVED_PREFIX + self.name

    @classmethod
    def from_object(cls, found: Mapping[str, Any]) -> Reservation:
        """The API server has checked it against DEFINITION."""
        spec = found.get("spec", {})
        return cls(
            spec.get("displayName") or found["metadata"]["name"],
            tuple(Card(card["node"], card["uuid"], card.get("selector", "")) for card in spec.get("cards", [])),
            tuple(spec.get("namespaces", [])),
            spec.get("exclusive", False),
            found,
        )

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.display_name,
            "resource": self.resource,
            "namespaces": list(self.namespaces),
            "exclusive": self.exclusive,
            "cards": [{"node": card.node, "uuid": card.uuid} for card in self.cards],
        }

    def to_object(self) -> Object:
        """Fields that a later release has added are kept."""
        spec = {
            **self.stored.get("spec", {}),
            "displayName": self.display_name,
            "cards": [card._asdict() for card in self.cards],
            "namespaces": list(self.namespaces),
            "exclusive": self.exclusive,
        }
        metadata = self.stored.get("metadata", {"name": self.name})
        return {"apiVersion": f"{GROUP}/{VERSION}", "kind": KIND, "metadata": metadata, "spec": spec}


def oldest_first(objects: Iterable[Mapping[str, Any]]) -> list[Reservation]:
    ordered = sorted(
        objects, key=lambda each: (each["metadata"].get("creationTimestamp", ""), each["metadata"]["name"])
    )
    return [Reservation.from_object(each) for each in ordered]


def by_card(objects: Iterable[Mapping[str, Any]], node: str) -> dict[str, Reservation]:
    """One node's reservations by UUID. Two written by hand at one moment may name one card: the older has it."""
    newest_first = reversed(oldest_first(objects))
    return {card.uuid: each for each in newest_first for card in each.cards if card.node == node}


def checked_name(value: object) -> str:
    name = as_text(value, "The reservation's name")
    if len(name) > LONGEST_NAME or not re.fullmatch(DNS_LABEL, name, re.IGNORECASE | re.ASCII):
        fix = f"Use up to {LONGEST_NAME} letters and digits, with hyphens between them."
        raise BadSetting("The reservation's name", f"is {name[:80]!r}", fix)
    return name


def checked_namespace(value: object, what: str) -> str:
    name = as_text(value, what)
    if len(name) > 63 or not re.fullmatch(DNS_LABEL, name.lower()) or not name.isascii():
        raise BadSetting(what, f"is {name[:80]!r}", "Use up to 63 letters and digits, with hyphens between them.")
    return name.lower()


def _text(pattern: str, longest: int) -> Object:
    return {"type": "string", "pattern": f"^{pattern}$", "maxLength": longest}


_CARD = {
    "type": "object",
    "required": ["node", "uuid"],
    "properties": {"node": _text(NODE_NAME, 180), "uuid": _text(UUID, 63), "selector": _text(".*", 63)},
}
_SPEC = {
    "type": "object",
    "properties": {
        "displayName": {"type": "string", "maxLength": LONGEST_NAME},
        "cards": {
            "type": "array",
            "maxItems": MOST_CARDS,
            "items": _CARD,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["node", "uuid"],
        },
        "namespaces": {"type": "array", "maxItems": MOST_NAMESPACES, "items": _text(DNS_LABEL, 63)},
        "exclusive": {"type": "boolean"},
    },
}
_SCHEMA = {
    "type": "object",
    "required": ["spec"],
    "properties": {
        "metadata": {"type": "object", "properties": {"name": _text(DNS_LABEL, LONGEST_NAME)}},
        "spec": _SPEC,
    },
    "x-kubernetes-validations": [
        {
            "rule": "!has(self.spec.displayName) || self.spec.displayName.lowerAscii() == self.metadata.name",
            "message": "displayName may differ from the name only in case",
        }
    ],
}
_COLUMNS = [
    {"name": "Namespaces", "type": "string", "jsonPath": ".spec.namespaces"},
    {"name": "Exclusive", "type": "boolean", "jsonPath": ".spec.exclusive"},
]
DEFINITION = crd(KIND, "Cluster", _SCHEMA, _COLUMNS)
