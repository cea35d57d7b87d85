"""Whether a card can be had now, and if not, why. Capacity, the queue, commands and pages all ask here.

Nothing in it reads the cluster. With the objects as the API lists them:

    found = availability.of_cluster(nodes, pods, reservations, pool="team-a", may_use_lent=True)
    node = found["gpu-1"]                   # Every node is there, also one without cards.
    units = node.resources["nvidia.com/gpu"]
    units.available, units.reasons          # 1, {"owner": 2}: see REASONS.
    units.in_use, units.total               # What pods have taken, and what the cards come to.
    units.models, units.memory_mib          # The scheduler picks no card, so these hold for any that a pod may get.
    node.claims                             # The same for each `reserved.gpufleet.io/NAME` that the pool may claim.
    node.lent, node.cpu, node.memory        # Free thousandths of a CPU, and free bytes.
    node.obstacle("nvidia.com/gpu", 2, cpu=4000, memory=2**34)  # "" if such a pod would start there, else the cause.
    describe("owner")                       # That cause in words.

Whoever keeps digests, or wants to see a node with further pods on it, asks about one node:

    asker = Asker.of("team-a", reservations)
    placed = demand.planned("gpu-1", {"nvidia.com/gpu": 1}, cpu=4000, memory=2**34)
    of_node(supply.machine(node), [*filter(None, map(demand.job, its_pods)), placed], asker)

Holds are on the Node. Quotas, selectors and affinities are the caller's to consider.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...base.quantities import LARGEST
from ...nodes.resources import MOST_SLICES, RESERVED_PREFIX, WHOLE
from ..pools import spare
from ..reservations.reservation import Reservation
from . import demand, supply
from .demand import Job
from .hardware import Unit
from .kinds import FULL, MIG, SLICE, UNKNOWN, VM, kind_of
from .supply import Machine, Offer

REASONS = {
    "owner": "The machine's owner uses or keeps the card.",
    "paused": "The node is paused or cordoned.",
    "offline": "The node is not ready.",
    "failed": "The card is unhealthy, or its device plugin is down.",
    "guardian": "The node's guardian is stopped, or has only just started.",
    "provisioning": "The node is being set up.",
    "reserved": "The card is kept for a reservation's claimants.",
    "tainted": "The node has a taint that ordinary pods do not tolerate.",
    "pod_limit": "The node has room for no more pods.",
    "card_full": "Other shares have all of the card's memory.",
    "changing": "The card is starting, or is changing to another layout.",
}
# These depend on who asks, or for what, so capacity's tables never show them.
_FURTHER_CAUSES = {
    "lent": "The machine is lent, and this work must stay off lent machines.",
    "taken": "Other work has the card.",
    "vm": "The card is set aside for VMs.",
    "unswitched": "The node could not change the card's mode, and is asked again shortly.",
    "absent": "The node does not have that many.",
    "one_slice": "A container gets at most one slice of a card.",
    "cpu": "The node has too little CPU free.",
    "memory": "The node has too little memory free.",
}
_CARD_CAUSES = ("failed", "owner", "changing", "reserved", "card_full")
# What such a node last said of its cards may be long out of date.
_UNHEARD = ("offline", "provisioning")
_OUTDATING = (*_UNHEARD, "guardian")
UNAVAILABLE = "unavailable"
_NOTHING = Offer(0, 0, UNKNOWN)


class Asker(NamedTuple):
    claims: Collection[str] = ()
    """The resources of the reservations that it may claim."""
    may_use_lent: bool = True
    in_pool: bool = False

    @classmethod
    def of(cls, pool: str, reservations: Iterable[Mapping[str, Any]] = (), may_use_lent: bool = True) -> Asker:
        claims = frozenset(e.resource for e in map(Reservation.from_object, reservations) if pool in e.namespaces)
        return cls(claims, may_use_lent, bool(pool))


ANYONE = Asker()


class Units(NamedTuple):
    """One resource on one node. total + overcommitted = in_use + available + the sum of `reasons`."""

    total: int
    in_use: int
    available: int
    reasons: dict[str, int]
    overcommitted: int
    """What pods hold beyond `total`, as after slices were undone under them."""
    kinds: dict[str, int]
    """How `total` divides into whole cards, slices and instances."""
    models: tuple[str, ...]
    """As labels spell them, such as `NVIDIA-A100-SXM4-40GB`. Empty if nothing says."""
    memory_mib: int | None
    """The least among them, of a card or a MIG instance. Time slices all share that."""
    at_once: int
    """The most that one container could get now."""
    most: int
    """The most that one container could get if nothing were in the way."""
    borrowed: int
    """Of `available`, at most so many are on reserved cards, from which a claimant would evict the pod."""
    small: bool
    """They are such as MiB. One pod takes thousands, so one place for a pod is room for all."""


class Availability(NamedTuple):
    resources: dict[str, Units]
    claims: dict[str, Units]
    """These are whole cards of `resources` under a second name. One that is only borrowed counts as available."""
    closed: frozenset[str]
    """The resources of the reservations here that the asker may not claim."""
    block: str
    """Why the node takes no pod of the asker's at all, if it does not."""
    lent: bool
    for_vms: int
    """How many of its cards are in VM mode."""
    places: int
    cpu: int
    memory: int
    spare: Mapping[str, int]
    """For a pool's pod, what is free of the CPU and memory that idle cards do not need."""

    def obstacle(self, resource: str, count: int = 1, *, cpu: int = 0, memory: int = 0) -> str:
        """Why a pod whose one container makes these requests would not start here now. Empty if it would."""
        units = self.resources.get(resource) or self.claims.get(resource)
        if not units and resource in self.closed:
            return "reserved"
        if not units or count > units.total:
            return "vm" if resource == WHOLE and count <= self.for_vms + (units.total if units else 0) else "absent"
        if count > units.most:
            return "one_slice"
        if count > units.at_once:
            # What would still be in the way once the work there has ended.
            enough = count <= units.total - sum(units.reasons.values())
            return self.block or ("taken" if enough else max(units.reasons, key=units.reasons.__getitem__))
        return self.shortage(count, cpu, memory)

    def shortage(self, count: int, cpu: int, memory: int) -> str:
        """Of CPU or memory, for a pod with so many cards."""
        extras = spare.extras(count, cpu, memory)
        for name, asked, free in ((demand.CPU, cpu, self.cpu), (demand.MEMORY, memory, self.memory)):
            if asked > free or extras[spare.EXTRA + name] > self.spare.get(spare.EXTRA + name, LARGEST):
                return name
        return ""


def of_cluster(
    nodes: Iterable[Mapping[str, Any]],
    pods: Iterable[Mapping[str, Any]],
    reservations: Iterable[Mapping[str, Any]] = (),
    pool: str = "",
    may_use_lent: bool = True,
) -> dict[str, Availability]:
    """By node. Without `pool`, for nobody in particular."""
    asker, jobs = Asker.of(pool, reservations, may_use_lent), defaultdict(list)
    for job in filter(None, map(demand.job, pods)):
        jobs[job.node].append(job)
    named = ((node["metadata"]["name"], node) for node in nodes)
    return {name: of_node(supply.machine(node), jobs[name], asker) for name, node in named}


def of_node(machine: Machine, jobs: Collection[Job], asker: Asker = ANYONE) -> Availability:
    asked: dict[str, int] = defaultdict(int)
    for job in jobs:
        for resource, amount in job.requests + job.others:
            asked[resource] += amount
    free = {name: max(0, amount - asked.get(name, 0)) for name, amount in machine.room.items()}
    block = machine.block or "lent" * (machine.lent and not asker.may_use_lent)
    counter = _Counter(machine, jobs, asked, block)
    names = set(filter(kind_of, [*asked, *(name for name, offer in machine.offers.items() if offer.listed)]))
    names |= {unit.resource for unit in machine.units}
    reserved = frozenset(unit.reservation for unit in machine.units if unit.reservation)
    return Availability(
        resources={name: counter.ordinary(name) for name in sorted(names)},
        claims={name: counter.claimable(name) for name in sorted(reserved.intersection(asker.claims))},
        closed=reserved.difference(asker.claims),
        block=block,
        lent=machine.lent,
        for_vms=machine.for_vms,
        places=counter.places,
        cpu=free[demand.CPU],
        memory=free[demand.MEMORY],
        spare={name: amount for name, amount in free.items() if asker.in_pool and name.startswith(spare.EXTRA)},
    )


def of_cards(machine: Machine, pods: int = 0) -> dict[str, str]:
    """By address, for each of the guardian's cards of which nobody can get what is idle, the cause.

    `pods` is how many the node has. An exclusive reservation's claimants can get its card.
    """
    causes: dict[str, list[str]] = defaultdict(list)
    for unit in machine.units:
        block = _block(machine, machine.block, unit.resource)
        own = "" if unit.cause == "reserved" and unit.reservation else unit.cause
        unheard = block if block in _UNHEARD else "guardian" * machine.unserved
        causes[unit.card].append(unheard or own or block or "pod_limit" * (pods >= machine.places))
    return {card: each[0] for card, each in causes.items() if all(each)}


def unavailable(node: Mapping[str, Any], pods: int = 0) -> dict[str, str]:
    """`of_cards` for a Node as the API has it."""
    return of_cards(supply.machine(node), pods)


def shown_state(state: str, cause: str) -> str:
    """A card's state in a list: its guardian's word, unless that would mislead."""
    return UNAVAILABLE if cause in _OUTDATING or (cause and state == "free") else state


def state_with_cause(state: str, cause: str) -> str:
    """For a table's cell, such as `unavailable (paused)`."""
    shown = shown_state(state, cause)
    return f"{shown} ({word(cause)})" if shown == UNAVAILABLE else shown


def word(cause: str) -> str:
    return "guardian stopped" if cause == "guardian" else cause.replace("_", " ")


def describe(cause: str) -> str:
    """A hub of a later release may know further causes."""
    return REASONS.get(cause) or _FURTHER_CAUSES.get(cause, cause)


class _Counter:
    def __init__(self, machine: Machine, jobs: Collection[Job], asked: Mapping[str, int], block: str) -> None:
        self._machine, self._jobs, self._asked, self._block = machine, jobs, asked, block
        self.places = max(0, machine.places - len(jobs))
        self._claimed = _claimed(machine, {name: n for name, n in asked.items() if name.startswith(RESERVED_PREFIX)})

    def ordinary(self, resource: str) -> Units:
        machine, asked = self._machine, self._asked.get(resource, 0)
        offer, units = machine.offers.get(resource, _NOTHING), [u for u in machine.units if u.resource == resource]
        # Kubelet lists more than the cards come to while pods hold slices of an earlier setting, and less while
        # those pods keep a card from its new name, or once the guardian has been away for some minutes.
        watched = machine.watched and kind_of(resource) != VM
        total = max(sum(unit.replicas for unit in units), offer.listed - asked) if watched else offer.listed
        excess = max(offer.listed, asked, total) - total
        # A claimant and the borrower that it evicts hold one card between them.
        in_use = asked + min(self._claimed[resource], total + excess - asked)
        idle = total + excess - in_use
        free = max(0, min(offer.allocatable - asked, idle))
        if machine.listed_cards:
            units = _by_hami(machine, resource, self._jobs)
            free = min(free, sum(unit.idle for unit in units if not unit.cause)) if units else free
        open_to_all = [unit for unit in units if not unit.cause]
        borrowed = sum(unit.idle for unit in open_to_all if unit.reservation)
        found = self._units(resource, units, total, in_use, idle, free)
        found = found._replace(overcommitted=excess, borrowed=min(borrowed, found.available))
        if all(unit.replicas == 1 for unit in units):
            return found
        with_room = sum(unit.idle if unit.packed else unit.idle > 0 for unit in open_to_all)
        most = sum(unit.replicas if unit.packed else 1 for unit in units if not unit.alone) or 1
        # A pod that has ended is gone from the scheduler's count a moment before the guardian's list shows it.
        return found._replace(at_once=min(found.at_once, max(with_room, 1), most), most=most)

    def claimable(self, resource: str) -> Units:
        """One of it is a whole card, however that is sliced."""
        cards = [unit for unit in self._machine.units if unit.reservation == resource]
        units = [u._replace(replicas=1, idle=1 - u.claimed, cause=u.cause * (u.cause != "reserved")) for u in cards]
        units = [unit._replace(memory_mib=unit.whole_mib or unit.memory_mib) for unit in units]
        asked, offer = self._asked.get(resource, 0), self._machine.offers.get(resource, _NOTHING)
        # A claimant keeps a card that has left the reservation, and takes none of those that are in it now.
        excess = min(max(offer.listed, asked, len(units)) - len(units), asked)
        idle = len(units) + excess - asked
        free = max(0, min(offer.allocatable - asked, idle))
        found = self._units(resource, units, len(units), asked, idle, free)
        return found._replace(overcommitted=excess, kinds={FULL: len(units)})

    def _units(self, resource: str, units: list[Unit], total: int, in_use: int, idle: int, free: int) -> Units:
        machine, block = self._machine, _block(self._machine, self._block, resource)
        per_card = min(unit.replicas for unit in units) if units else total / max(machine.physical_gpus, 1)
        small = per_card > MOST_SLICES
        available = 0 if block else free if small and self.places else min(free, self.places)
        if block in _UNHEARD:
            reasons = {block: idle}
        else:
            reasons = {block or "pod_limit": free - available, **_withheld(machine, resource, units, idle - free)}
        offer = machine.offers.get(resource, _NOTHING)
        known: Sequence[Unit | Offer] = units or [offer]
        return Units(
            total=total,
            in_use=in_use,
            available=available,
            reasons={cause: number for cause, number in reasons.items() if number},
            overcommitted=0,
            kinds=_kinds(offer, units * machine.watched, total),
            models=tuple(sorted({each.model for each in known if each.model})),
            memory_mib=min(each.memory_mib for each in known) or None,
            at_once=free if available else 0,
            most=total,
            borrowed=0,
            small=small,
        )


def _block(machine: Machine, block: str, resource: str) -> str:
    """A pod is taken to tolerate the GPU taint, and the one that is named after what it asks for."""
    return block or "tainted" * any(taint["key"] not in (WHOLE, resource) for taint in machine.taints)


def _by_hami(machine: Machine, resource: str, jobs: Collection[Job]) -> list[Unit]:
    """A pod that names no amount of memory takes all of its card's, and so leaves the other shares useless."""
    units = []
    for card in (card for card in machine.listed_cards if card.resource == resource):
        given = [mib for job in jobs for uuid, mib in job.cards if uuid.partition("[")[0] == card.uuid]
        cause = "card_full" * bool(given and sum(given) >= card.memory_mib) if card.healthy else "failed"
        idle = max(card.shares - len(given), 0)
        units.append(Unit(resource, SLICE, card.shares, idle, cause, card.uuid, card.model, card.memory_mib))
    return units


def _kinds(offer: Offer, units: list[Unit], total: int) -> dict[str, int]:
    """What the cards do not explain is no further whole card."""
    kinds: Counter[str] = Counter()
    for unit in units:
        kinds[unit.kind] += unit.replicas
    kinds[(MIG if MIG in kinds else SLICE) if units else offer.kind] += total - kinds.total()
    return dict(+kinds)


def _withheld(machine: Machine, resource: str, units: list[Unit], left: int) -> dict[str, int]:
    """The causes for so many that the node does not offer."""
    if not left:
        return {}
    if machine.unserved and units:
        return {"guardian": left}
    reasons: Counter[str] = Counter()
    # First by what is idle of each card. The guardian's list of pods may lag, so then by all of it.
    for only_idle in (True, False):
        for cause in _CARD_CAUSES:
            explained = sum(unit.idle if only_idle else unit.replicas for unit in units if unit.cause == cause)
            reasons[cause] += max(0, min(explained - reasons[cause], left - reasons.total()))
    reasons["changing" if units and machine.watched else machine.usual_cause] += left - reasons.total()
    return reasons


def _claimed(machine: Machine, claims: Mapping[str, int]) -> Counter[str]:
    """Claimants' cards under their ordinary names. A claimant has every slice of its card."""
    claimed: Counter[str] = Counter()
    if wanted := sum(claims.values()):
        cards = [unit for unit in machine.units if unit.claimed or unit.reservation in claims]
        cards = sorted(cards, key=lambda unit: not unit.claimed)[:wanted]
        for unit in cards:
            claimed[unit.resource] += unit.replicas
        claimed[WHOLE] += wanted - len(cards)
    return claimed
