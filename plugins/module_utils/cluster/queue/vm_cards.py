"""Which of a node's cards a VM can get, and which can come back for a job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from ...nodes.resources import WHOLE
from ..capacity.availability import Availability
from ..capacity.hardware import Unit
from ..capacity.kinds import MIG
from .modes import Card


class Choice(NamedTuple):
    """Cards of one kind. Either all are in the mode that is needed, or `switched` of `addresses` must change."""

    resource: str
    takes: tuple[tuple[str, int], ...]
    """What they are offered as now."""
    addresses: tuple[str, ...] = ()
    switched: int = 0


class Stock(NamedTuple):
    """`idle` are the addresses of cards in container mode that are known to have no pod."""

    cards: Sequence[Card]
    units: Sequence[Unit]
    free: Availability
    idle: Collection[str]

    def kinds(self, suits: Callable[[Card], bool]) -> Iterator[list[Card]]:
        for resource in sorted({card.resource for card in self.cards if suits(card)}):
            yield [card for card in self.cards if card.resource == resource]

    def spare(self, kind: Sequence[Card]) -> int:
        """In vfio mode. The node's own word counts, since kubelet lists a card some seconds after its switch."""
        units = self.free.resources.get(kind[0].resource)
        return max(sum(card.in_vfio and not card.withheld for card in kind) - (units.in_use if units else 0), 0)

    def for_vm(self, kind: Sequence[Card], count: int) -> Choice | None:
        resource, ready = kind[0].resource, min(self.spare(kind), count)
        takes = Counter({resource: ready})
        if ready == count:
            return Choice(resource, tuple(takes.items()))
        found = self._switchable({card.address for card in kind if card.on_demand and not card.in_vfio})
        if len(found) < count - ready:
            return None
        for unit in found[: count - ready]:
            takes[unit.resource] += unit.replicas
        return Choice(resource, tuple((+takes).items()), tuple(unit.card for unit in found), count - ready)

    def coming_back(self, kind: Sequence[Card], most: int) -> Choice | None:
        """Kubelet chooses a VM's cards, so only the node knows which of them are the idle ones."""
        addresses = tuple(card.address for card in kind if card.in_vfio and card.on_demand)
        fixed = sum(card.in_vfio and not (card.on_demand or card.withheld) for card in kind)
        if (count := min(self.spare(kind) - fixed, most)) <= 0:
            return None
        return Choice(kind[0].resource, ((kind[0].resource, count),), addresses, count)

    def cause(self, kind: Sequence[Card]) -> str:
        """Why a VM gets none of these."""
        if any(card.withheld for card in kind):
            return "owner" if self.free.lent else "changing"
        if not all(card.in_vfio or card.on_demand for card in kind):
            return "unswitched"
        addresses = {card.address for card in kind}
        return next((unit.cause for unit in self.units if unit.card in addresses and unit.cause), "taken")

    def _switchable(self, addresses: Collection[str]) -> list[Unit]:
        """As many as no pod has or is about to get. A pod may get any card, so the count decides as well."""
        usable = [unit for unit in self.units if not unit.cause]
        ours = [unit for unit in usable if unit.card in addresses and unit.kind != MIG and not unit.reservation]
        left = {name: each.available + each.reasons.get("pod_limit", 0) for name, each in self.free.resources.items()}
        # Once pods have ended that the guardian still lists, so many are free whichever cards those had.
        certain = left.get(WHOLE, 0) - sum(u.replicas for u in usable if u.resource == WHOLE and u not in ours)
        found: list[Unit] = []
        for unit in sorted(ours, key=lambda unit: unit.card not in self.idle):
            is_idle = unit.card in self.idle or (unit.resource == WHOLE and unit.replicas == 1 and len(found) < certain)
            if is_idle and left.get(unit.resource, 0) >= unit.replicas:
                left[unit.resource] -= unit.replicas
                found.append(unit)
        return found
