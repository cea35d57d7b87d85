"""A node with the pods on it, and whether a job fits there. Whether a card can be had is asked of `availability`."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ...base.quantities import LARGEST, count
from ...kube.objects import dig, labels_of
from ...nodes.names import ADMITS_LABEL, GPU_WORK
from ...nodes.resources import RESERVED_PREFIX, WHOLE
from ..capacity import availability, demand, supply
from ..capacity.availability import Asker, Availability, Units
from ..capacity.demand import CPU, MEMORY, Job
from ..capacity.supply import Machine
from ..pools import spare
from ..pools.ceilings import MI
from .demand import Need
from .modes import Card, Modes
from .vm_cards import Choice, Stock

CARDLESS = {name: f"{spare.PREFIX}cardless-{name}" for name in (CPU, MEMORY, "pods")}
# Obstacles that go when other work ends, and those that mean that the node is not for this job at all.
BUSY = ("taken", CPU, MEMORY)
UNSUITED = ("absent", "vm", "one_slice", "lent", "model", "gpu_memory", "gpu_work", "no_vms", "elsewhere")
_NOT_HELPED = ("", "lent", "model", "gpu_memory", CPU, MEMORY)
_MOST_REMEMBERED = 256
# As KubeVirt's own default.
VCPUS_A_CPU = 10


class Request(NamedTuple):
    """What a job's pod asks of its node, once admission has added to it. `job` is that pod, as capacity counts it."""

    need: Need
    resource: str
    cpu: int
    memory: int
    job: Job

    @classmethod
    def of(cls, need: Need, memory_limit_mib: int = 0) -> Request:
        cards = spare.as_cards(need.count)
        defaults = {name: cards * card or plain for name, (card, plain) in spare.DEFAULT_REQUESTS.items()}
        cpu, memory = need.millicpus or defaults[CPU], (need.memory_mib or defaults[MEMORY]) * MI
        cpu = math.ceil(cpu / VCPUS_A_CPU) if need.vm else cpu
        resource = RESERVED_PREFIX + need.reservation.lower() if need.reservation else need.resource
        job = demand.planned("", {resource: need.count}, cpu=cpu, memory=memory)
        if not need.count:
            taken = zip(CARDLESS.values(), (cpu, memory_limit_mib, 1), strict=True)
            job = job._replace(others=(*job.others, *taken))
        return cls(need, resource, cpu, memory, job)


class Node(NamedTuple):
    machine: Machine
    gpu_work_only: bool
    cardless: Mapping[str, int]
    """What pods without a card may have of it."""
    modes: Modes = Modes()

    @classmethod
    def of(cls, found: Mapping[str, Any]) -> Node:
        machine = supply.machine(found)._replace(node={}, status_reason="")
        only = labels_of(found).get(ADMITS_LABEL) == GPU_WORK
        return cls(machine, only, cardless_of(dig(found, "status", "allocatable") or {}), Modes.of(found))


def cardless_of(amounts: Mapping[str, object]) -> dict[str, int]:
    return {name: count(amounts[name]) for name in CARDLESS.values() if name in amounts}


class Site:
    """It never changes, so its answers hold from round to round."""

    def __init__(self, name: str, node: Node, jobs: Iterable[Job] = (), idle: Collection[str] | None = None) -> None:
        """`idle` are the cards that a VM may count on. By default, those on which the guardian lists no pod."""
        self.name, self.node, self._jobs = name, node, tuple(jobs)
        if idle is None:
            idle = {unit.card for unit in node.machine.units if unit.idle == unit.replicas} if node.modes.cards else ()
        self._idle = idle
        self._obstacles: dict[Request, str] = {}

    @cached_property
    def free(self) -> Availability:
        """Who may claim a reservation is its pool's matter."""
        machine = self.node.machine
        claims = {unit.reservation for unit in machine.units}
        return availability.of_node(machine, self._jobs, Asker(claims, in_pool=True))

    @property
    def stock(self) -> Stock:
        return Stock(self.node.modes.cards, self.node.machine.units, self.free, self._idle)

    def units(self, request: Request) -> Units | None:
        return self.free.resources.get(request.resource) or self.free.claims.get(request.resource)

    def obstacle(self, request: Request) -> str:
        """Empty if its pod would start here now."""
        if (found := self._obstacles.get(request)) is None:
            if len(self._obstacles) >= _MOST_REMEMBERED:
                self._obstacles.clear()
            found = self._obstacles[request] = self._obstacle(request)
        return found

    def rank(self, request: Request) -> tuple[object, ...]:
        """The lowest is best: the tightest fit, which keeps whole nodes and large cards for the jobs that need them."""
        lent, units = self.node.machine.lent, self.units(request)
        if choice := self.for_vm(request):
            return lent, choice.switched, units.available if units else 0, self.name
        if not (request.need.count and units):
            return lent, self.node.machine.has_gpus, -self.free.cpu, self.name
        may_be_claimed = units.available - units.borrowed < request.need.count
        return may_be_claimed, units.available, lent, units.memory_mib or 0, self.name

    def plus(self, job: Job) -> Site:
        return Site(self.name, self.node, (*self._jobs, job), self._idle)

    def taking(self, request: Request) -> tuple[Site, Job]:
        """With its pod. A VM's stands for its cards as they are offered now."""
        if not (choice := self.for_vm(request)):
            return self.plus(request.job), request.job
        job = request.job._replace(requests=choice.takes)
        idle = set(self._idle).difference(choice.addresses[: choice.switched])
        return Site(self.name, self.node, (*self._jobs, job), idle), job

    def for_vm(self, request: Request) -> Choice | None:
        """The cards that need the fewest switches. None for what is no VM with cards."""
        if not (request.need.vm and request.need.count):
            return None
        found = (self.stock.for_vm(kind, request.need.count) for kind in self._kinds(request.need))
        return min(filter(None, found), key=lambda choice: choice.switched, default=None)

    def barred(self, need: Need) -> str:
        """A type of card here that would do for the VM, if its pool's quota had room."""
        kinds = self._kinds(need._replace(barred=frozenset())) if need.node in ("", self.name) else []
        return next((kind[0].resource for kind in kinds if kind[0].resource in need.barred), "")

    def for_job(self, request: Request) -> Choice | None:
        """The idle cards in vfio mode with which a job would fit here."""
        need, free, units = request.need, self.free, self.units(request)
        is_offered = need.resource == WHOLE or need.resource in self.node.machine.offers
        if need.vm or need.reservation or not (need.count and is_offered) or self.obstacle(request) in _NOT_HELPED:
            return None
        if self._block() or free.shortage(need.count, request.cpu, request.memory):
            return None
        # How many shares a card will come back as is not known here.
        missing = need.count - (units.available if units else 0) if need.resource == WHOLE else 1
        found = (self.stock.coming_back(kind, missing) for kind in self._kinds(need))
        return next((choice for choice in found if choice and choice.switched == missing), None)

    def without_switches(self) -> Site:
        cards = tuple(card._replace(on_demand=False) for card in self.node.modes.cards)
        return Site(self.name, self.node._replace(modes=self.node.modes._replace(cards=cards)), self._jobs, self._idle)

    def without(self, gone: Iterable[Job]) -> Site:
        jobs, machine = list(self._jobs), self.node.machine
        for job in gone:
            if job in jobs:
                jobs.remove(job)
        # The guardian's list says who has each card now, and not who will.
        units = [unit._replace(idle=unit.replicas) for unit in machine.units]
        return Site(self.name, self.node._replace(machine=machine._replace(units=units)), jobs, self._idle)

    def _block(self) -> str:
        """For any pod with a card."""
        is_tainted = any(taint["key"] != WHOLE for taint in self.node.machine.taints)
        return self.free.block or "tainted" * is_tainted or "pod_limit" * (not self.free.places)

    def _kinds(self, need: Need) -> list[list[Card]]:
        def suits(card: Card) -> bool:
            is_large_enough = not card.memory_mib or card.memory_mib >= need.gpu_memory_mib
            is_allowed = card.resource not in need.barred
            return is_allowed and is_large_enough and (not need.model or is_model(need.model, card.model))

        return list(self.stock.kinds(suits))

    def _obstacle(self, request: Request) -> str:
        need = request.need
        if self.node.machine.lent and not need.lent:
            return "lent"
        if need.vm:
            return self._obstacle_for_vm(request)
        if not need.count:
            return self._obstacle_without_card(request)
        if units := self.units(request):
            # Kubelet may give any card of the resource, so each must do.
            if need.model and not (units.models and all(is_model(need.model, each) for each in units.models)):
                return "model"
            if need.gpu_memory_mib > (units.memory_mib or 0):
                return "gpu_memory"
        return self.free.obstacle(request.resource, need.count, cpu=request.cpu, memory=request.memory)

    def _obstacle_for_vm(self, request: Request) -> str:
        need, modes, free = request.need, self.node.modes, self.free
        if need.node not in ("", self.name):
            return "elsewhere"
        if not (modes.runs_vms or (need.count and modes.gets_handler)):
            return "no_vms"
        kinds = [kind for kind in self._kinds(need) if len(kind) >= need.count]
        if need.count and not kinds:
            return "absent"
        if need.millicpus > math.ceil(self.node.machine.room[CPU] / 1000) * 1000:
            return CPU
        if not need.count:
            return self._obstacle_without_card(request)
        if block := self._block():
            return block
        if not self.for_vm(request):
            return self.stock.cause(kinds[0])
        return free.shortage(need.count, request.cpu, request.memory)

    def _obstacle_without_card(self, request: Request) -> str:
        free = self.free
        if self.node.gpu_work_only:
            return "gpu_work"
        if block := free.block or "tainted" * bool(self.node.machine.taints) or "pod_limit" * (not free.places):
            return block
        left = dict(self.node.cardless)
        for name, amount in (each for job in self._jobs for each in job.others if each[0] in left):
            left[name] -= amount
        left |= {CPU: free.cpu, MEMORY: free.memory, **free.spare}
        lacking = next((name for name, amount in request.job.others if amount > left.get(name, LARGEST)), None)
        return "" if not lacking else next((name for name in (CPU, MEMORY) if lacking.endswith(name)), "pod_limit")


@lru_cache(maxsize=1024)
def is_model(typed: str, model: str) -> bool:
    """Each typed word is one or more whole words of the name. So `rtx4090` is an RTX 4090, and `a10` is no A100."""
    words, wanted = (re.findall(r"[^\W_]+", text.casefold()) for text in (model, typed))
    runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
    return bool(wanted) and (runs.issuperset(wanted) or "".join(wanted) in runs)
