"""One round of the queue, as a pure function of the cluster and the jobs.

Jobs are taken in the fair order. One starts if its pool's quota and a node have room, or if borrowers can make that
room. The first of a pool that cannot start gets a hold on what it is waiting for. Last, what is still idle is lent.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from ...nodes.resources import WHOLE
from ...nodes.vfio.mode_requests import NVIDIA
from . import openings, quotas, reasons
from .demand import Need, Plan, Start, Switch, Wait, Waiting
from .fairness import FairOrder
from .openings import Hold, Holder, Opening
from .quotas import Amounts, Pool
from .sites import BUSY, UNSUITED, Request, Site

MOST_WAITS, MOST_OTHERS = 2000, 20
# Each node that is being emptied has idle cards, so only one in so many of those that a job could use is.
_HELD_PART = 4
# A card that is kept for another job is lent only if that job is expected to wait at least this long.
_SHORTEST_LOAN = 600
_MOST_RECLAIMS = 64
# A member's small jobs keep that member at the back, so a large one goes first once so many of them have passed it.
MOST_PASSES = 16


class Cluster(NamedTuple):
    """A round changes these as it goes."""

    sites: dict[str, Site]
    pools: Mapping[str, Pool]
    room: dict[str, Amounts]
    """By pool, what is left of its quota and under its ceilings."""
    borrowed: Counter[tuple[str, str]]
    """By pool and type."""
    holders: list[Holder]
    order: FairOrder
    on_demand: Collection[str] = ()
    """The nodes with cards whose mode may change."""


class Precedence(NamedTuple):
    """What one round leaves to the next, by the jobs' keys."""

    seniors: Mapping[str, str]
    """The jobs that go first until they start, since others would overtake them, each with the node kept for it."""
    passes: Mapping[str, int]
    """How many of its member's later jobs have started before it."""


class Outcome(NamedTuple):
    plan: Plan
    precedence: Precedence
    offered: list[Waiting]
    """Those that are to start, now or once the quota's count has caught up."""
    sites: Mapping[str, Site]
    """With all that was started or promised."""


class _Refusal(NamedTuple):
    reason: str
    gap: float = -math.inf
    """A job like it that ends by this time may fare better."""


def decide(
    cluster: Cluster,
    waiting: Sequence[Waiting],
    precedence: Precedence,
    stalled: Collection[tuple[str, Need]],
    now: float,
) -> Outcome:
    """Jobs whose pool and need are in `stalled` are passed over."""
    return _Round(cluster, precedence, stalled, now).run(waiting)


class _Round:
    def __init__(
        self, cluster: Cluster, precedence: Precedence, stalled: Collection[tuple[str, Need]], now: float
    ) -> None:
        self._sites, self._pools, self._room, self._borrowed, holders, self._order, self._on_demand = cluster
        self._seniors, self._passes = dict(precedence.seniors), Counter(precedence.passes)
        self._stalled, self._now = stalled, now
        self._on_node: dict[str, list[Holder]] = defaultdict(list)
        self._of_pool: dict[str, list[Holder]] = defaultdict(list)
        for holder in holders:
            self._add(holder)
        self._yielding = {each.node for each in holders if each.borrower or each.leaving} & self._sites.keys()
        # Kubernetes counts a pod that has ended for a moment longer, and would refuse the next.
        self._admitted = {
            name: {kind: min(self._room[name][kind], n - pool.cards.used[kind]) for kind, n in pool.cards.quota.items()}
            for name, pool in self._pools.items()
        }
        self._pool_holds: dict[str, dict[str, Hold]] = defaultdict(dict)
        self._node_holds: dict[str, Hold] = {}
        self._clearing: set[str] = set()
        self._fitting: dict[Request, list[str]] = {}
        self._soonest: dict[Request, list[str]] = {}
        self._why: dict[tuple[Request, frozenset[str]], str] = {}
        self._started: list[tuple[Waiting, str, bool]] = []
        self._offered: list[Waiting] = []
        self._preempt: list[str] = []
        self._switches: list[Switch] = []
        self._next: list[Waiting] = []
        self._reasons: dict[str, str] = {}
        self._large: dict[tuple[str, str], dict[Need, Waiting]] = defaultdict(dict)
        """By pool and member, the first of each need for several cards that was refused."""

    def run(self, waiting: Sequence[Waiting]) -> Outcome:
        found = {job.key: job for job in waiting if job.key in self._seniors}
        first = sorted(
            (found[key] for key in self._seniors if key in found), key=lambda job: not self._called_back(job)
        )
        others = [job for job in waiting if job.key not in found]
        refused = self._offer(chain(first, self._order.turns(others)), self._within_quota)
        self._reasons |= {job.key: reason for job, reason in refused}
        borrowers = {name for name, pool in self._pools.items() if pool.borrows}
        self._offer(self._order.turns(job for job, _ in refused if job.pool in borrowers), self._borrowing)

        for hold in (hold for holds in self._pool_holds.values() for hold in holds.values()):
            if hold.contested or hold.key in self._seniors:
                self._seniors[hold.key] = hold.site.name if hold.site else self._seniors.get(hold.key, "")
        started = {job.key for job, _, _ in self._started}
        seniors = {key: node for key, node in self._seniors.items() if key in self._reasons and key not in started}
        starts = [
            Start(job.key, node, self._others(job, node), borrowed, self._sites[node].node.machine.lent)
            for job, node, borrowed in self._started
        ]
        waits = self._waits([job for job, _ in refused if job.key not in started], seniors)
        passes = {key: count for key, count in self._passes.items() if key in self._reasons}
        plan = Plan(starts, self._preempt, waits, self._switches)
        return Outcome(plan, Precedence(seniors, passes), self._offered, self._sites)

    def _offer(
        self, jobs: Iterator[Waiting], attempt: Callable[[Waiting, Pool, float], _Refusal | None]
    ) -> list[tuple[Waiting, str]]:
        """Those that were refused, with the reason. Room only shrinks, so a refusal holds for all such jobs."""
        refused = []
        known: dict[object, _Refusal | None] = {}
        for job in jobs:
            kind = job.pool, job.need, job.avoid, job.can_move
            ends = math.inf if job.seconds_left is None else self._now + job.seconds_left
            if not (refusal := known.get(kind)) or ends <= refusal.gap:
                if not (pool := self._pools.get(job.pool)):
                    refusal = _Refusal(reasons.NO_POOL)
                elif (job.pool, job.need) in self._stalled:
                    refusal = _Refusal(reasons.STALLED)
                else:
                    refusal = attempt(job, pool, ends)
                known[kind] = refusal
            if refusal:
                refused.append((job, refusal.reason))
                if job.need.count > 1:
                    self._large[job.pool, job.user].setdefault(job.need, job)
        return refused

    def _within_quota(self, job: Waiting, pool: Pool, ends: float) -> _Refusal | None:
        if not pool.may_claim(job.need):
            return _Refusal(reasons.for_reservation(job.need))
        request, charges = pool.request(pool.within(job.need, self._room[job.pool])), pool.charges(job.need, False)
        if name := quotas.lacking(self._room[job.pool], charges):
            self._hold(job, request, charges)
            return _Refusal(reasons.for_quota(pool, job.need, name, job.can_move))
        if site := self._called_back(job):
            if site.obstacle(request):
                self._await_cards(job, request, charges, site)
            else:
                self._commit(job, request, charges, Opening(site, []), False)
            return None
        in_the_way: list[Hold] = []
        opening = self._find(job, request, ends, in_the_way) or self._reclaim(job, request, ends, in_the_way)
        if opening and not (in_the_way := self._keeping(job.pool, charges, ends)):
            self._commit(job, request, charges, opening, False)
            return None
        if not in_the_way:
            if not self._keeping(job.pool, charges, ends) and self._call_back(job, request, charges):
                return None
            self._hold(job, request, charges)
            barred = (site.barred(request.need) for site in self._sites.values() if request.need.barred)
            if kind := next(filter(None, barred), ""):
                return _Refusal(reasons.for_quota(pool, job.need._replace(resource=kind), kind, False))
            return _Refusal(self._why_no_node(request, job.avoid))
        for hold in in_the_way:
            hold.contested = True
        if not opening:
            self._hold(job, request, charges)
        return _Refusal(reasons.KEPT, (min if opening else max)(hold.until for hold in in_the_way))

    def _borrowing(self, job: Waiting, pool: Pool, ends: float) -> _Refusal | None:
        if job.can_move and pool.may_borrow(job.need):
            request, charges = pool.request(job.need), pool.charges(job.need, True)
            kept_for_others = any(hold.key != job.key for hold in self._keeping(job.pool, charges, ends))
            if not quotas.lacking(self._room[job.pool], charges) and not kept_for_others:
                opening = self._find(job, request, self._now + _SHORTEST_LOAN, [])
                if opening and opening.site.name not in self._clearing:
                    self._commit(job, request, charges, opening, True)
                    return None
        return _Refusal("")

    def _keeping(self, pool: str, charges: Amounts, ends: float) -> list[Hold]:
        holds = self._pool_holds[pool].values()
        return [hold for hold in holds if ends > hold.until and quotas.lacking(hold.spare, charges)]

    def _kept(self, node: str, request: Request, ends: float) -> list[Hold]:
        hold = self._node_holds.get(node)
        return [hold] if hold and hold.site and ends > hold.until and hold.site.obstacle(request) else []

    def _fits(self, request: Request) -> Iterator[str]:
        """The nodes that have room now, best first."""
        if request not in self._fitting:
            found = [site for site in self._sites.values() if not site.obstacle(request)]
            self._fitting[request] = [site.name for site in sorted(found, key=lambda site: site.rank(request))]
        names = self._fitting[request]
        while names and self._sites[names[0]].obstacle(request):
            del names[0]
        return (name for name in names if not self._sites[name].obstacle(request))

    def _find(self, job: Waiting, request: Request, ends: float, in_the_way: list[Hold]) -> Opening | None:
        second_best = None
        for name in self._fits(request):
            if name in job.avoid:
                continue
            if kept := self._kept(name, request, ends):
                in_the_way += kept
            elif name in self._clearing or (self._sites[name].node.machine.lent and not job.can_move):
                second_best = second_best if second_best and second_best not in self._clearing else name
            else:
                return Opening(self._sites[name], [])
        return Opening(self._sites[second_best], []) if second_best else None

    def _reclaim(self, job: Waiting, request: Request, ends: float, in_the_way: list[Hold]) -> Opening | None:
        """Room from pods that are leaving, and from borrowers. A pool that has its due, loans included, evicts none."""
        if len(self._next) >= _MOST_RECLAIMS:
            return None
        need = job.need
        due = self._room[job.pool].get(need.resource, 0) - self._borrowed[job.pool, need.resource]
        evicts = need.count > 0 and (need.count <= due or job.key in self._seniors)
        ranked = []
        for name in self._yielding - job.avoid:
            if (site := self._sites[name]).obstacle(request) in BUSY:
                holders = [each for each in self._on_node[name] if each.leaving or (evicts and each.borrower)]
                holders.sort(key=self._expendable)
                if (last := openings.last_to_go(site, request, holders)) is not None:
                    evicted = sum(not each.leaving for each in holders[: last + 1])
                    ranked.append((evicted, self._expendable(holders[last]), name, holders))
        for *_, name, holders in sorted(ranked):
            if kept := self._kept(name, request, ends):
                in_the_way += kept
            elif opening := openings.on_node(self._sites[name], request, holders):
                return openings.sparing(opening, request)
        return None

    def _called_back(self, job: Waiting) -> Site | None:
        """The node whose cards are coming back for it. If it went elsewhere, they would have changed for nothing."""
        if (name := self._seniors.get(job.key, "")) in self._on_demand and name not in job.avoid and not job.need.vm:
            site = self._sites[name]
            last = site.node.modes.last
            if last and last.mode == NVIDIA and site.node.modes.is_settling(self._now):
                return site
        return None

    def _call_back(self, job: Waiting, request: Request, charges: Amounts) -> bool:
        """Cards from vfio mode. The job goes first from now on, so they are not switched again before it has run."""
        earlier = self._seniors.get(job.key)
        for name in sorted(self._on_demand, key=lambda name: (name != earlier, name)):
            if (
                name not in job.avoid
                and name not in self._node_holds
                and (choice := self._sites[name].for_job(request))
            ):
                self._switches.append(Switch(name, NVIDIA, choice.addresses, choice.switched))
                self._await_cards(job, request, charges, self._sites[name])
                return True
        return False

    def _await_cards(self, job: Waiting, request: Request, charges: Amounts, site: Site) -> None:
        pod = request.job
        if choice := site.for_job(request):
            others = ((WHOLE, request.need.count - choice.switched),) * (request.resource == WHOLE)
            pod = pod._replace(requests=(*choice.takes, *others))
        self._sites[site.name], self._seniors[job.key] = site.plus(pod), site.name
        quotas.take(self._room[job.pool], charges)
        self._order.charge(job.pool, job.user, job.need)
        self._put_next(job, reasons.SWITCHING)

    def _expendable(self, holder: Holder) -> tuple[float, ...]:
        """Borrowers of the pool that is furthest over its quota go first, and of those the one that has done least."""
        if not (run := holder.borrower):
            return (0,)
        over = self._borrowed[run.pool, run.need.resource] - self._room[run.pool].get(run.need.resource, 0)
        return 1, -over / self._pools[run.pool].share, -run.since

    def _commit(self, job: Waiting, request: Request, charges: Amounts, opening: Opening, borrowed: bool) -> None:
        site, need = opening.site, job.need
        if opening.holders:
            self._clearing.add(site.name)
            site = site.without(each.job for each in opening.holders)
        for each in opening.holders:
            self._on_node[site.name].remove(each)
            if run := each.borrower:
                self._preempt.append(run.key)
                self._borrowed[run.pool, run.need.resource] -= run.need.count
        if choice := site.for_vm(request):
            charges = {**charges, choice.resource: need.count}
        self._sites[site.name], pod = site.taking(request)
        holder = openings.holder(pod, site.name, job.pool, charges, job.seconds_left, self._now, self._now)
        quotas.take(self._room[job.pool], charges)
        self._order.charge(job.pool, job.user, need)
        self._count_pass(job)
        self._add(holder)
        for hold in self._pool_holds[job.pool].values():
            hold.contested |= bool(quotas.lacking(hold.spare, charges))
            quotas.take(hold.spare, charges, not holder.certain or holder.ends > hold.until)
        if (kept := self._node_holds.get(site.name)) and kept.site:
            kept.contested |= bool(kept.site.obstacle(request))
            if not borrowed and (not holder.certain or holder.ends > kept.until):
                kept.site = kept.site.plus(pod)

        admitted = self._admitted[job.pool]
        counted = {need.resource: need.count} if need.count and not borrowed else {}
        if site.name in self._clearing:
            self._seniors.setdefault(job.key, site.name)
            self._put_next(job, reasons.CLEARING)
            return
        self._offered.append(job)
        if quotas.lacking(admitted, counted):
            self._put_next(job, reasons.SETTLING)
        else:
            quotas.take(admitted, counted)
            self._started.append((job, site.name, borrowed))

    def _count_pass(self, job: Waiting) -> None:
        """Against the member's first larger job that waits only for other jobs."""
        pool = self._pools[job.pool]
        for need, passed in self._large[job.pool, job.user].items():
            is_larger = need.resource == job.need.resource and need.count > job.need.count > 0
            if is_larger and passed.since < job.since and need.count <= pool.cards.quota.get(need.resource, 0):
                request = pool.request(need)
                if any(self._fits(request)) or self._freeing(request):
                    self._passes[passed.key] += 1
                    if self._passes[passed.key] >= MOST_PASSES:
                        self._seniors.setdefault(passed.key, "")
                    return

    def _put_next(self, job: Waiting, reason: str) -> None:
        self._next.append(job)
        self._reasons[job.key] = reason

    def _add(self, holder: Holder) -> None:
        self._on_node[holder.node].append(holder)
        self._of_pool[holder.pool].append(holder)

    def _hold(self, job: Waiting, request: Request, charges: Amounts) -> None:
        """Nothing is kept for a job that waits for an owner, or for work that the queue does not end.

        A node is emptied only once the quota has room, so that one pool's quota never idles cards that others may use.
        """
        holds, room, kind = self._pool_holds[job.pool], self._room[job.pool], job.need.resource * bool(job.need.count)
        if kind in holds or (until := openings.in_quota(room, charges, self._of_pool[job.pool], self._now)) is None:
            return
        has_quota, opening = not quotas.lacking(room, charges), None
        if all(name in job.avoid for name in self._fits(request)):
            if not (opening := self._first_opening(job, request)):
                return
            until = max(until, self._gives_way(opening.holders[-1]))
        hold = holds[kind] = Hold(job.key, until, openings.spare(room, charges, self._of_pool[job.pool], until))
        if opening and has_quota and self._may_empty(opening.site, request):
            holders = self._on_node[opening.site.name]
            gone = (each.job for each in holders if each.borrower or (each.certain and each.ends <= until))
            hold.site = opening.site.without(gone).taking(request)[0]
            self._node_holds[opening.site.name] = hold

    def _may_empty(self, site: Site, request: Request) -> bool:
        """A job for one card gathers nothing. It gets the next that comes free, if its turn has come."""
        if site.name in self._node_holds or (request.need.count == 1 and site.obstacle(request) == "taken"):
            return False
        held = sum(self._sites[name].obstacle(request) not in UNSUITED for name in self._node_holds)
        return not held or held < len(self._freeing(request)) // _HELD_PART

    def _first_opening(self, job: Waiting, request: Request) -> Opening | None:
        """It stays with the node that has been emptying for it, unless another would take under half as long."""

        def wait(opening: Opening) -> tuple[bool, float]:
            name, seconds = opening.site.name, self._gives_way(opening.holders[-1]) - self._now
            return name in self._node_holds, seconds / (2 if name == before else 1)

        before = self._seniors.get(job.key)
        names = [name for name in self._freeing(request) if name not in job.avoid]
        names.sort(key=lambda name: (name in self._node_holds, name != before))
        found = filter(None, (openings.on_node(self._sites[name], request, self._in_order(name)) for name in names))
        return min(islice(found, 2 if before else 1), key=wait, default=None)

    def _freeing(self, request: Request) -> list[str]:
        """The nodes that would have the cards once jobs have ended, soonest first."""
        if request not in self._soonest:
            ranked = []
            for name, site in self._sites.items():
                if site.obstacle(request) in BUSY:
                    holders = self._in_order(name)
                    if (last := openings.last_to_go(site, request, holders)) is not None:
                        ranked.append((self._gives_way(holders[last]), last, name))
            self._soonest[request] = [name for *_, name in sorted(ranked)]
        return self._soonest[request]

    def _in_order(self, node: str) -> list[Holder]:
        return sorted(self._on_node[node], key=self._gives_way)

    def _gives_way(self, holder: Holder) -> float:
        return self._now if holder.borrower else holder.ends

    def _why_no_node(self, request: Request, avoid: frozenset[str]) -> str:
        if (request, avoid) not in self._why:
            obstacles = {site.obstacle(request) or reasons.AVOIDED for site in self._sites.values()}
            self._why[request, avoid] = reasons.for_nodes(request.need, obstacles)
        return self._why[request, avoid]

    def _others(self, job: Waiting, node: str) -> tuple[str, ...]:
        """Nodes that have room beside all that this round has started or keeps."""
        barred = {node, *job.avoid, *self._clearing, *self._node_holds}
        request = self._pools[job.pool].request(job.need)
        return tuple(islice((name for name in self._fits(request) if name not in barred), MOST_OTHERS))

    def _waits(self, refused: Sequence[Waiting], seniors: Collection[str]) -> dict[str, Wait]:
        """A place is where the job would come if all before it started."""
        ahead: dict[str, list[Waiting]] = defaultdict(list)
        behind: dict[str, list[Waiting]] = defaultdict(list)
        for job in self._next:
            ahead[job.pool].append(job)
        for job in refused:
            (ahead if job.key in seniors else behind)[job.pool].append(job)
        waits = {}
        for pool in ahead.keys() | behind.keys():
            for place, job in enumerate((ahead[pool] + self._order.projected(behind[pool]))[:MOST_WAITS], 1):
                waits[job.key] = Wait(place, self._reasons[job.key])
        return waits
