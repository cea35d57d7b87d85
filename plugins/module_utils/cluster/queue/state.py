"""All that the queue knows between its rounds. It reads nothing itself, and callers say what time it is."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ...kube.objects import dig, labels_of
from ...nodes.resources import RESERVED_PREFIX, VM_PREFIX, WHOLE
from ...nodes.vfio.mode_requests import VFIO
from ..capacity import demand
from ..capacity.demand import Job
from ..pools.pool import ACCOUNTING
from ..pools.settings import Settings
from ..reservations.reservation import Reservation
from ..usage.attribution import LABEL
from ..usage.shares import Cards
from . import openings, quotas, rounds
from .demand import BORROWED_CLASS, Need, Plan, Running, Switch, Waiting
from .fairness import Account, FairOrder, Usage
from .openings import Holder
from .quotas import Amounts, Pool, Quota
from .rounds import Cluster
from .sites import Node, Site, cardless_of
from .switcher import Switcher

NODES, PODS, QUOTAS, POOLS, RESERVATIONS = "nodes", "pods", "quotas", "pools", "reservations"
# A start that is not taken up for so many seconds is being refused. Such jobs then let others pass for a while.
PATIENCE, REST = 10, 30


class Pod(NamedTuple):
    """One that has not ended. Until it is placed, its job has no node."""

    job: Job
    namespace: str
    user: str
    borrowed: bool
    expires: float
    """When Kubernetes stops counting it against a quota, as it does one that its node never confirms to be deleted."""
    as_whole: tuple[str, ...]
    """The prefixes of its resources that the quota counts as whole cards."""

    @classmethod
    def of(cls, found: Mapping[str, Any]) -> Pod | None:
        metadata, spec = found["metadata"], found["spec"]
        if not (job := demand.job({**found, "spec": {**spec, "nodeName": "-"}})):
            return None
        requests = dig(spec["containers"][0], "resources", "requests") or {}
        cardless = cardless_of(requests)
        # The scheduler keeps the room that it has made for a pod by pushing others out.
        node = spec.get("nodeName") or dig(found, "status", "nominatedNodeName") or ""
        job = Job(node, job.requests, others=(*job.others, *cardless.items()))
        expires = math.inf
        if deleted := metadata.get("deletionTimestamp"):
            expires = datetime.fromisoformat(deleted).timestamp() + metadata.get("deletionGracePeriodSeconds", 0)
        borrowed = spec.get("priorityClassName") == BORROWED_CLASS
        as_whole = (RESERVED_PREFIX, VM_PREFIX) if ACCOUNTING in requests else (RESERVED_PREFIX,)
        return cls(job, metadata["namespace"], labels_of(found).get(LABEL, ""), borrowed, expires, as_whole)


DIGESTS: dict[str, Callable[[Mapping[str, Any]], Any]] = {
    NODES: lambda found: (Node.of(found), Cards.of(found)),
    PODS: Pod.of,
    QUOTAS: Quota.of,
    POOLS: quotas.settings_of,
    RESERVATIONS: lambda found: Reservation.from_object(found).namespaces,
}
"""By kind, what is kept of an object. None is nothing."""


class State:
    """Not for several threads at once."""

    def __init__(self) -> None:
        self.due = math.inf
        """When the next round is needed even if nothing changes."""
        self._usage = Usage()
        self._known: dict[str, dict[str, Any]] = {kind: {} for kind in DIGESTS}
        self._on_node: dict[str, dict[str, Job]] = defaultdict(dict)
        self._notable: dict[str, Pod] = {}
        """The pods that have cards, or are being deleted."""
        self._counted: dict[str, tuple[Account, float]] = {}
        self._quotas: dict[str, dict[str, Quota]] = defaultdict(dict)
        self._sites: dict[str, Site] = {}
        self._pools: dict[str, Pool] = {}
        self._ours: set[str] = set()
        self._ended: set[str] = set()
        self._preempted: set[str] = set()
        self._precedence = rounds.Precedence({}, {})
        self._offered: dict[tuple[str, Need], tuple[str, float]] = {}
        self._stalled: dict[tuple[str, Need], float] = {}
        self._on_demand: set[str] = set()
        self._switcher = Switcher()

    def see_past(self, usage: Mapping[Account, float], now: float) -> None:
        for account, seconds in usage.items():
            self._usage.add(account, now, seconds=seconds)

    def see_all(self, kind: str, found: Mapping[str, Any], now: float) -> None:
        for key in self._known[kind].keys() | found.keys():
            self.see(kind, key, found.get(key), now)

    def see(self, kind: str, key: str, digest: Any, now: float) -> bool:
        """Whether that is news. `digest` is None for an object that has gone."""
        if (before := self._known[kind].get(key)) == digest:
            return False
        _put(self._known[kind], key, digest)
        if kind == PODS:
            self._see_pod(key, before, digest, now)
        elif kind == NODES:
            self._sites.pop(key, None)
            may_switch = digest and any(card.on_demand for card in digest[0].modes.cards)
            (self._on_demand.add if may_switch else self._on_demand.discard)(key)
            for pod in self._on_node[key]:
                self._count(pod, now)
        elif kind == RESERVATIONS:
            self._pools.clear()
        else:
            namespace = key.partition("/")[0]
            self._pools.pop(namespace, None)
            if kind == QUOTAS:
                _put(self._quotas[namespace], key, digest)
        return True

    def plan(self, waiting: Sequence[Waiting], running: Sequence[Running], now: float) -> Plan:
        runs = {f"{run.pool}/{run.pod}" if run.pod else run.key: run for run in running}
        self._ours = set(runs)
        self._ended &= self._ours
        self._preempted &= self._ours
        # An eviction that failed is asked for again, and none is asked of a second borrower in its place.
        again = [runs[key].key for key in sorted(self._preempted - self._ended) if not self._is_deleted(key)]
        self._stall({run.key for run in running}, now)
        cluster = self._cluster(runs, now)
        for_vms, switches = self._place_vms(cluster, runs, now)
        outcome = rounds.decide(cluster, waiting, self._precedence, self._stalled, now)
        switchable = {name: outcome.sites[name] for name in self._on_demand}
        vms = {each.need for each in waiting if each.need.vm and each.need.count} if switchable else ()
        switches = self._switcher.allowed(switchable, [*switches, *outcome.plan.switches], vms, now)
        self._precedence, preempt = outcome.precedence, set(outcome.plan.preempt)
        self._preempted |= {key for key, run in runs.items() if run.key in preempt}
        firsts = {(job.pool, job.need): (job.key, now) for job in reversed(outcome.offered)}
        self._offered = {kind: (key, self._offered.get(kind, (key, at))[1]) for kind, (key, at) in firsts.items()}
        self.due = min(
            [self._switcher.due, *self._stalled.values(), *(at + PATIENCE for _, at in self._offered.values())]
        )
        return outcome.plan._replace(preempt=again + outcome.plan.preempt, switches=switches, for_vms=for_vms)

    def _stall(self, running: Collection[str], now: float) -> None:
        """It goes by the kind of job, since a caller that sets a refused one aside is next offered one like it."""
        self._offered = {kind: (key, at) for kind, (key, at) in self._offered.items() if key not in running}
        self._stalled = {kind: until for kind, until in self._stalled.items() if until > now}
        self._stalled |= {kind: now + REST for kind, (_, at) in self._offered.items() if now - at >= PATIENCE}

    def _is_deleted(self, key: str) -> bool:
        return key in self._notable and self._notable[key].expires < math.inf

    def _see_pod(self, key: str, before: Pod | None, pod: Pod | None, now: float) -> None:
        for each, job in ((before, None), (pod, pod and pod.job)):
            if each and each.job.node:
                _put(self._on_node[each.job.node], key, job)
                self._sites.pop(each.job.node, None)
        _put(self._notable, key, pod if pod and (pod.job.requests or pod.expires < math.inf) else None)
        if not pod and key in self._ours:
            self._ended.add(key)
        elif pod:
            self._ended.discard(key)
        if pod and not before and self._offered:  # Its pool takes pods, even if no round sees that job running.
            self._offered = {kind: each for kind, each in self._offered.items() if kind[0] != pod.namespace}
        self._count(key, now)

    def _count(self, key: str, now: float) -> None:
        """As the ledger does: from the pod's binding, in fractions of cards, and only while its node is in touch."""
        if earlier := self._counted.pop(key, None):
            self._usage.add(earlier[0], now, cards=-earlier[1])
        pod = self._notable.get(key)
        node, cards = self._known[NODES].get(pod.job.node if pod else "", (None, None))
        if pod and pod.job.requests and node and node.machine.block != "offline":
            held = sum(share for _, share in cards.shares(key, pod.job.requests)[0])
            self._counted[key] = (pod.namespace, pod.user), held
            self._usage.add((pod.namespace, pod.user), now, cards=held)

    def _pool(self, name: str, chosen: Settings) -> Pool:
        if name not in self._pools:
            claims = {each for each, namespaces in self._known[RESERVATIONS].items() if name in namespaces}
            self._pools[name] = Pool(chosen, self._quotas[name].values(), claims)
        return self._pools[name]

    def _cluster(self, runs: Mapping[str, Running], now: float) -> Cluster:
        for name in self._known[NODES].keys() - self._sites.keys():
            self._sites[name] = Site(name, self._known[NODES][name][0], self._on_node[name].values())
        pools = {name: self._pool(name, chosen) for name, chosen in self._known[POOLS].items()}
        room = {name: pool.room | pool.cards.quota for name, pool in pools.items()}
        order = FairOrder(self._usage.standing(now), {name: pool.share for name, pool in pools.items()})
        cluster = Cluster(dict(self._sites), pools, room, Counter(), [], order, self._on_demand)
        for name in self._on_demand:
            if self._sites[name].node.modes.has_failed(now):
                cluster.sites[name] = self._sites[name].without_switches()
        for pod in self._notable.values():
            if pod.expires <= now:
                continue
            charges: Amounts = {}
            if (pool := pools.get(pod.namespace)) and not (pod.borrowed and pool.leaves_out_borrowers):
                charges = {WHOLE if name.startswith(pod.as_whole) else name: n for name, n in pod.job.requests}
                charges |= {name: n for name, n in pod.job.requests if name.startswith(VM_PREFIX)}
                quotas.take(room[pod.namespace], charges)
            if pod.expires < math.inf:
                cluster.holders.append(Holder(pod.job, pod.job.node, pod.namespace, charges, now, True, leaving=True))
        for key, run in runs.items():
            if run.pool in pools and not (key in self._ended or self._is_deleted(key) or self._lacks_pod(key, run)):
                cluster.holders.append(self._holder(cluster, key, run, now))
        return cluster

    def _lacks_pod(self, key: str, run: Running) -> bool:
        """A VM keeps its cards while they are switched, and between the pod that makes its disk and its own."""
        return run.need.vm and key not in self._known[PODS]

    def _place_vms(
        self, cluster: Cluster, runs: Mapping[str, Running], now: float
    ) -> tuple[dict[str, str], list[Switch]]:
        """Those that were started, and have no pod. They come before all that waits, the oldest first."""
        resources, switches = {}, []
        for run in sorted((run for key, run in runs.items() if self._lacks_pod(key, run)), key=lambda run: run.since):
            if not (pool := cluster.pools.get(run.pool)) or not (site := cluster.sites.get(run.node)):
                continue
            request = pool.request(pool.within(run.need, cluster.room[run.pool]))
            choice, fits = site.for_vm(request), not site.obstacle(request)
            charges = pool.charges(run.need, False) | ({choice.resource: run.need.count} if choice else {})
            quotas.take(cluster.room[run.pool], charges)
            cluster.order.charge(run.pool, run.user, run.need)
            cluster.sites[run.node], job = site.taking(request)
            cluster.holders.append(openings.holder(job, run.node, run.pool, charges, None, run.since, now))
            if fits and not (choice and choice.switched):
                resources[run.key] = choice.resource if choice else WHOLE
            elif fits or site.node.modes.is_settling(now):
                resources[run.key] = ""
            if fits and choice and choice.switched and not run.pod:
                switches.append(Switch(run.node, VFIO, choice.addresses, choice.switched))
        return resources, switches

    def _holder(self, cluster: Cluster, key: str, run: Running, now: float) -> Holder:
        """It takes from the cluster whatever its pod does not show yet."""
        pool, pod, need = cluster.pools[run.pool], self._known[PODS].get(key), run.need
        charges = pool.charges(need, run.borrowed and pool.leaves_out_borrowers)
        if not pod:
            quotas.take(cluster.room[run.pool], charges)
        job, node = (pod.job, pod.job.node or run.node) if pod else (pool.request(need).job, run.node)
        if not job.node:
            cluster.order.charge(run.pool, run.user, need)
            if node in cluster.sites:
                cluster.sites[node] = cluster.sites[node].plus(job)
        holder = openings.holder(job, node, run.pool, charges, run.seconds_left, run.since, now)
        if key in self._preempted:
            return holder._replace(ends=now, certain=True, leaving=True)
        if run.borrowed:
            cluster.borrowed[run.pool, need.resource] += need.count * pool.leaves_out_borrowers
            return holder._replace(borrower=run)
        return holder


def _put(entries: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        entries.pop(key, None)
    else:
        entries[key] = value
