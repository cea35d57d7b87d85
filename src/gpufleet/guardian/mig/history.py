"""Tells MIG instances that a reset has taken from those that someone removed. It does no input or output."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Layout, Placed

from ..hardware.cards import Card
from ..hardware.nvml import Facts

# Up to Ampere a card stores its MIG mode, so a mode that is off was turned off.
LAST_THAT_STORES_ITS_MODE = 8


@dataclass(frozen=True)
class _Seen:
    layout: Layout
    binding: str
    """Empty once the layout is known to be lost."""


class LayoutHistory:
    def __init__(self, record: Mapping[str, Any]) -> None:
        self.lost: Mapping[str, Layout] = {}
        """By UUID, what a card had before a reset and does not have again yet."""
        self._seen = {
            uuid: _Seen(tuple(Placed(*row) for row in card["layout"]), card["binding"]) for uuid, card in record.items()
        }
        self._watched: set[str] = set()

    def record(self) -> dict[str, Any]:
        return {
            uuid: {"layout": [astuple(one) for one in seen.layout], "binding": seen.binding}
            for uuid, seen in self._seen.items()
        }

    def see(self, cards: Sequence[Card]) -> None:
        answering = [(card.facts, card.binding) for card in cards if card.facts and card.confirmed and card.answering]
        lost = {}
        for facts, binding in answering:
            seen = self._seen.pop(facts.uuid, None)
            if seen and _was_reset(seen, facts, binding, facts.uuid in self._watched):
                self._seen[facts.uuid], lost[facts.uuid] = _Seen(seen.layout, ""), seen.layout
            elif facts.layout is not None and facts.mig_pending:
                self._seen[facts.uuid] = _Seen(facts.layout, binding)
        self._watched = {facts.uuid for facts, _ in answering}
        self.lost = lost

    def forget(self, uuid: str) -> None:
        """The card is meant to be as it is now."""
        self._seen.pop(uuid, None)


def _was_reset(seen: _Seen, facts: Facts, binding: str, watched: bool) -> bool:
    """Nothing can reset a card that the guardian has open. A shape that no reset leaves is someone's choice."""
    rebound = not seen.binding or seen.binding != binding
    if facts.layout is None:
        return rebound and facts.compute_major > LAST_THAT_STORES_ITS_MODE
    if facts.layout == seen.layout or not facts.mig_pending:
        return False
    # A part of them is what a guardian leaves that was stopped while it made them.
    return Counter(facts.layout) <= Counter(seen.layout) if rebound else not watched and not facts.layout
