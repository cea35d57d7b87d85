"""Which cards a version and flavour of NVIDIA's kernel module takes, and which of those then work."""

from __future__ import annotations

import uuid
from dataclasses import dataclass

from lab.guest.cards.shape import Function, Model, Shape

# Reserved for local use, so no kernel driver answers them. NVIDIA's own 195 would reach a real card.
CARD_MAJOR = 120
UVM_MAJOR = 121
VFIO_MAJOR = 124
KVM_MAJOR = 125

WITHOUT_GSP = {"maxwell", "pascal", "volta"}
LAST_BRANCH_WITHOUT_GSP = 580
FIRST_BLACKWELL_BRANCH = 570
# Made up, to try a rollback: it builds, loads and binds, and then starts no card.
FAULTY_VERSION = "625.10.01"


@dataclass(frozen=True)
class Driver:
    version: str
    open_modules: bool = False
    given: tuple[tuple[str, int], ...] | None = None
    """The addresses of the cards that it is given, each with its minor. By default it finds them all."""

    @property
    def branch(self) -> int:
        return int(self.version.partition(".")[0])

    def binds(self, model: Model) -> bool:
        if model.architecture in WITHOUT_GSP:
            return not self.open_modules and self.branch <= LAST_BRANCH_WITHOUT_GSP
        return not (model.architecture == "blackwell" and self.open_modules and self.branch < FIRST_BLACKWELL_BRANCH)

    def starts(self, model: Model) -> bool:
        """The proprietary module binds a Blackwell card, and only fails when the card is first opened."""
        if self.version == FAULTY_VERSION:
            return False
        return self.binds(model) and (self.open_modules or model.architecture != "blackwell")


@dataclass(frozen=True)
class Card:
    """A card that the driver has bound."""

    function: Function
    model: Model
    minor: int
    node: str
    uuid: str
    works: bool


def probe(shape: Shape, driver: Driver, host: str) -> list[Card]:
    cards: list[Card] = []
    for function in shape.cards:
        minor = len(cards) if driver.given is None else dict(driver.given).get(function.address)
        if function.model and driver.binds(function.model) and minor is not None:
            node = shape.borrowed_nodes[minor] if minor < len(shape.borrowed_nodes) else f"{CARD_MAJOR}:{minor}"
            identity = card_uuid(host, function.address)
            cards.append(Card(function, function.model, minor, node, identity, driver.starts(function.model)))
    return cards


def card_uuid(host: str, address: str) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'gpufleet-lab:{host}/{address}')}"
