"""What a pool may have, and what a job takes of that.

A card's type, such as `nvidia.com/gpu`, stands for the pool's own quota, which a borrower goes beyond. The names of a
ResourceQuota, such as `limits.cpu`, stand for its ceilings and any further quota of an admin's, which hold for all.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ...base.errors import Denied
from ...base.quantities import count
from ...kube.objects import is_terminating
from ...nodes.resources import VM_PREFIX
from ..pools import borrowing, ceilings, pool, settings, spare, units
from ..pools.ceilings import CPU, DISK, MEMORY, MI
from ..pools.pool import REQUESTS, Counts
from ..pools.settings import Settings
from .demand import Need
from .sites import Request

Amounts = dict[str, int]
_UNITS = {CPU: 1, MEMORY: MI, DISK: MI}
# A pool without cards of its own comes last, and is still in the order.
_LEAST_SHARE = 0.01


class Quota(NamedTuple):
    """A ResourceQuota. CPUs are in thousandths."""

    hard: Amounts
    used: Amounts
    cards: Counts | None
    """Only for the pool's own."""
    leaves_out_borrowers: bool
    enforced: bool
    """Admission goes by the status, so a start that it has refused is worth another try once that has followed."""
    small: units.Units

    @classmethod
    def of(cls, found: Mapping[str, Any]) -> Quota | None:
        """None for one with someone else's scope, whose refusals only the API server can foresee."""
        spec, status = found.get("spec") or {}, found.get("status") or {}
        enforced = status.get("hard") == spec.get("hard")
        if found["metadata"]["name"] == pool.QUOTA:
            return cls({}, {}, pool.counted(dict(found)), spec.get("scopeSelector") == borrowing.SCOPE, enforced, {})
        if spec.get("scopes") or spec.get("scopeSelector"):
            return None
        return cls(_amounts(spec.get("hard")), _amounts(status.get("used")), None, False, enforced, units.stored(found))


def settings_of(namespace: Mapping[str, Any]) -> Settings | None:
    """None for what is no pool. Settings that cannot be read allow nothing, and stop no job."""
    if not pool.is_pool(dict(namespace)) or is_terminating(namespace):
        return None
    try:
        return settings.read(dict(namespace))
    except Denied:
        return settings.read(None)


class Pool:
    """`claims` are the names of the reservations that are open to it."""

    def __init__(self, chosen: Settings, quotas: Iterable[Quota], claims: Collection[str]) -> None:
        self.claims, self.leaves_out_borrowers = claims, False
        self.cards = Counts({}, {})
        self.ceilings: Amounts = {}
        self.room: Amounts = {}
        """Under its ceilings, as Kubernetes last counted."""
        self._small: dict[str, int] = {}
        for quota in quotas:
            self._small |= quota.small
            if quota.cards:
                self.cards, self.leaves_out_borrowers = quota.cards, quota.leaves_out_borrowers
            for name, most in quota.hard.items():
                self.ceilings[name] = min(most, self.ceilings.get(name, most))
                self.room[name] = min(most - quota.used.get(name, 0), self.room.get(name, most))
        self.borrows = chosen.borrows and self.leaves_out_borrowers
        self.share = max(float(ceilings.held(self.cards.quota, self._small)), _LEAST_SHARE)
        self._defaults = {
            name: ceilings.defaults(name, self.cards.quota, chosen.limits, self._small) for name in _UNITS
        }
        self._known: dict[Need, tuple[Request, Amounts]] = {}

    def request(self, need: Need) -> Request:
        return self._work_out(need)[0]

    def charges(self, need: Need, borrowed: bool) -> Amounts:
        charges = self._work_out(need)[1]
        return charges if borrowed or not need.count else {need.resource: need.count, **charges}

    def within(self, need: Need, room: Mapping[str, int]) -> Need:
        """A VM's, without the types that have too little `room`."""
        if not (need.vm and need.count):
            return need
        kinds = (kind for kind in self.cards.quota if kind.startswith(VM_PREFIX))
        return need._replace(barred=frozenset(kind for kind in kinds if room[kind] < need.count))

    def may_borrow(self, need: Need) -> bool:
        """Admission refuses a type that the quota does not list, even as zero."""
        return self.borrows and need.count > 0 and not need.reservation and need.resource in self.cards.quota

    def may_claim(self, need: Need) -> bool:
        return not need.reservation or need.reservation.lower() in self.claims

    def _work_out(self, need: Need) -> tuple[Request, Amounts]:
        if need not in self._known:
            stated = {CPU: need.millicpus, MEMORY: need.memory_mib, DISK: 0}
            pieces = spare.as_cards(need.count)
            if per_card := self._small.get(need.resource):
                pieces = units.parts(need.count, 1 if need.reservation else per_card)
            limits = {
                name: stated[name] or pieces * table.get(need.resource, 0) or table[ceilings.NO_CARD]
                for name, table in self._defaults.items()
            }
            request = Request.of(need, limits[MEMORY])
            charges = {f"limits.{name}": amount * _UNITS[name] for name, amount in limits.items()}
            charges |= {REQUESTS + CPU: request.cpu, REQUESTS + MEMORY: request.memory, "pods": 1, "count/pods": 1}
            charges |= {REQUESTS + request.resource: need.count} if need.count else {}
            self._known[need] = request, {name: amount for name, amount in charges.items() if name in self.ceilings}
        return self._known[need]


def lacking(room: Mapping[str, int], charges: Mapping[str, int]) -> str:
    """The first name under which they do not fit, if any."""
    return next((name for name, amount in charges.items() if amount > room.get(name, 0)), "")


def take(room: Amounts, charges: Mapping[str, int], times: int = 1) -> None:
    for name, amount in charges.items():
        room[name] = room.get(name, 0) - amount * times


def _amounts(listed: Mapping[str, object] | None) -> Amounts:
    """Only those that count pods. Kubernetes takes a bare `cpu` for `requests.cpu`."""
    named = {REQUESTS + name if name in _UNITS else name: amount for name, amount in (listed or {}).items()}
    return {
        name: count(amount, 1000 if name.endswith(f".{CPU}") else 1)
        for name, amount in named.items()
        if name.startswith((REQUESTS, "limits.")) or name.endswith("pods")
    }
