"""Whose turn it is: the pool that has used least for its share, and in it the member who has used least."""

from __future__ import annotations

import heapq
import logging
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from functools import lru_cache
from operator import attrgetter, itemgetter

from ...base.errors import Denied
from ...kube.client import KubeClient
from ..pools import ceilings, spare
from ..usage import days
from .demand import Need, Waiting

log = logging.getLogger(__name__)
HALF_LIFE = 2 * days.DAY
# A card that someone holds counts as this many further seconds, so that cards that come free together are shared out.
LOOKAHEAD = 3600
_MEAN_LIFE = HALF_LIFE / math.log(2)
_DAYS_READ, _CARDLESS_WEIGHT = 14, 0.01
Account = tuple[str, str]
"""A pool and a user."""


class Usage:
    """GPU-seconds that fade, by account. The ledger has the past, and the rest is counted as pods come and go."""

    def __init__(self) -> None:
        self._accounts: dict[Account, tuple[float, float, float]] = {}
        """The sum, its time, and the cards held since."""

    def add(self, account: Account, now: float, *, seconds: float = 0, cards: float = 0) -> None:
        used, held = self._at(account, now)
        self._accounts[account] = used + seconds, now, max(round(held + cards, 6), 0)

    def standing(self, now: float) -> dict[Account, float]:
        found = {account: self._at(account, now) for account in self._accounts}
        return {account: used + held * LOOKAHEAD for account, (used, held) in found.items()}

    def _at(self, account: Account, now: float) -> tuple[float, float]:
        used, then, held = self._accounts.get(account, (0, now, 0))
        left = _left(now - then)
        return used * left + held * _MEAN_LIFE * (1 - left), held


def from_ledger(api: KubeClient, now: float) -> dict[Account, float]:
    """A day's usage is taken to date from the middle of the time that was counted."""
    found: dict[Account, float] = defaultdict(float)
    for back in range(_DAYS_READ):
        try:
            for part in days.parts(api, days.day_of(now) - timedelta(days=back)):
                (accounts, sources), left = part.sums(), _left(now - (part.since + part.until) / 2)
                for *_, places, milliseconds in sources:
                    for place, amount in zip(places, milliseconds, strict=True):
                        user, pool = accounts[place]
                        found[pool, user] += amount / 1000 * left
        except Denied as error:
            log.warning("The queue's order leaves out a day. %s", error)
    return found


class FairOrder:
    def __init__(self, standing: Mapping[Account, float], shares: Mapping[str, float]) -> None:
        self._members, self._shares, self._charges = defaultdict(float, standing), shares, 0
        self._pools: dict[str, float] = defaultdict(float)
        for (pool, _), used in standing.items():
            self._pools[pool] += used

    def charge(self, pool: str, user: str, need: Need) -> None:
        cards = weight(need.resource, need.count)
        self._members[pool, user] += cards * LOOKAHEAD
        self._pools[pool] += cards * LOOKAHEAD
        self._charges += 1

    def turns(self, jobs: Iterable[Waiting]) -> Iterator[Waiting]:
        """Each member's oldest first. The turn passes on when the caller charges for the job that it was given."""
        queues: dict[Account, deque[Waiting]] = defaultdict(deque)
        for job in sorted(jobs, key=attrgetter("since")):
            queues[job.pool, job.user].append(job)
        members: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
        pools: list[tuple[float, float, str]] = []

        def line_up_member(pool: str, user: str) -> None:
            if queue := queues[pool, user]:
                heapq.heappush(members[pool], (self._members[pool, user], queue[0].since, user))

        def line_up_pool(pool: str) -> None:
            if members[pool]:
                heapq.heappush(pools, (self._pools[pool] / self._shares.get(pool, 1), members[pool][0][1], pool))

        for account in queues:
            line_up_member(*account)
        for pool in members:
            line_up_pool(pool)
        while pools:
            pool = heapq.heappop(pools)[2]
            user = heapq.heappop(members[pool])[2]
            queue, charges = queues[pool, user], self._charges
            while queue and charges == self._charges:
                yield queue.popleft()
            line_up_member(pool, user)
            line_up_pool(pool)

    def projected(self, jobs: Iterable[Waiting]) -> list[Waiting]:
        """One pool's jobs, as their turns would come if each started."""
        standing, ranked = self._members.copy(), []
        for job in sorted(jobs, key=attrgetter("since")):
            ranked.append((before := standing[job.pool, job.user], job))
            standing[job.pool, job.user] = before + weight(job.need.resource, job.need.count) * LOOKAHEAD
        return [job for _, job in sorted(ranked, key=itemgetter(0))]


@lru_cache(maxsize=1024)
def weight(resource: str, count: int) -> float:
    """In cards."""
    return float(ceilings.cards(resource)) * spare.as_cards(count) or _CARDLESS_WEIGHT


def _left(seconds: float) -> float:
    return math.exp(-max(seconds, 0) / _MEAN_LIFE)
