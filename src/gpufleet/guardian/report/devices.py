"""The verdicts as kubelet's device lists: slices, MIG instances, and the second name of a reserved card.

The scheduler takes what pods hold from the healthy count. So a device that a pod holds stays healthy, also when it
must not be given out again, and what is left of the count is exactly what can be given.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count, islice

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import Offer
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.slicing import MOST_REPLICAS, is_packed
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.card_states import MPS_CHANGING
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import MOST_AT_ONCE, WHOLE

from ..decide.states import LISTED, Verdict
from ..hardware.cdi import device_name
from ..kubelet.allocator import NOT_LEFT, SLICE, Device, unit_of
from ..kubelet.pod_resources import Allocation

CLAIMED = "it is reserved, and a claimant has it"
NOT_OFFERED = "it is no longer offered in that form"


def lists(verdicts: Sequence[Verdict], one_slice_each: bool = False, packed: bool = False) -> dict[str, list[Device]]:
    """By resource name. A withheld card stays listed, so that the Node's capacity shows it."""
    found: dict[str, list[Device]] = defaultdict(list, {WHOLE: []})
    excess: dict[str, set[str]] = defaultdict(set)
    for verdict in verdicts:
        if verdict.state not in LISTED:
            continue
        situation = verdict.situation
        offered = {offer.uuid: offer for offer in situation.offers}
        borrowed: dict[str, list[Allocation]] = {unit: [] for unit in offered}
        for allocation in situation.allocations:
            if not allocation.lingers and not allocation.is_claim:
                borrowed.setdefault(unit_of(allocation.device), []).append(allocation)
        for unit, held in borrowed.items():
            offer = offered.get(unit)
            room = offer.replicas if offer else 0
            alone = bool(offer and offer.mps) or (one_slice_each and room > 1)
            wait = NOT_LEFT * _is_crowded(verdict, unit, room, held)
            for resource, device in _ordinary(verdict, offer, held):
                found[resource].append(
                    replace(device, alone=alone, packed=is_packed(room, packed), wait=wait or device.wait)
                )
            for allocation in held:
                if offer and allocation.resource == offer.resource and allocation.count <= room:
                    room -= allocation.count
                else:
                    excess[allocation.resource].add(allocation.device)
        for resource, device in _reserved(verdict):
            found[resource].append(device)
            excess[resource].update([device.id] * device.surplus)
    return {resource: _trim(devices, excess[resource]) for resource, devices in found.items()}


def _is_crowded(verdict: Verdict, unit: str, room: int, held: Sequence[Allocation]) -> bool:
    """Kubelet gives out what a pod had as soon as that is deleted by force, as are those of a node that was lost."""
    lingering = (one for one in verdict.situation.allocations if one.lingers and unit_of(one.device) == unit)
    taken = sum(room if one.is_claim else one.count for one in lingering)
    return taken > 0 and taken + max(sum(one.count for one in held), 1) > room


def _ordinary(verdict: Verdict, offer: Offer | None, held: Sequence[Allocation]) -> Iterator[tuple[str, Device]]:
    """What a pod has counts as so many slices, under whichever name and count it got the card."""
    situation = verdict.situation
    sick = verdict.card.sick_instances.get(offer.uuid) if offer else None
    refusal = verdict.reason or (sick.fault if sick else _not_to_borrow(verdict))
    rank = int(situation.reserved is not None)
    in_use = sum(allocation.count for allocation in held)
    for allocation in held:
        surplus = offer is None or allocation.resource != offer.resource or in_use > offer.replicas
        device = replace(_held(verdict, allocation, refusal, surplus), rank=rank)
        if allocation in situation.displaced:
            # Before it is evicted, or the scheduler would send its successor for the same device.
            device = replace(device, healthy=False, may_start=False)
        yield allocation.resource, device
    if offer and offer.replicas > in_use:
        taken = tuple((one.device, *one.more) for one in held if one.resource == offer.resource)
        first, more = _untaken(offer.uuid, offer.replicas - in_use, taken)
        device = _vacant(verdict, first, refusal)
        yield (
            offer.resource,
            replace(device, rank=rank, may_start=device.may_start and not situation.claimed, more=more),
        )


@lru_cache(maxsize=MOST_AT_ONCE)
def _untaken(uuid: str, how_many: int, taken: tuple[tuple[str, ...], ...]) -> tuple[str, tuple[str, ...]]:
    """Remembered, since the scheduler is told of the owner's use only after this."""
    gone = set(chain.from_iterable(taken))
    names = (sys.intern(f"{uuid}{SLICE}{number}") if number else uuid for number in count())
    first, *more = islice((name for name in names if name not in gone), how_many)
    return first, tuple(more)


def _not_to_borrow(verdict: Verdict) -> str:
    situation = verdict.situation
    if situation.claimed:
        return CLAIMED
    if situation.reserved and situation.reserved.exclusive:
        return "it is reserved, and not to be borrowed"
    return "it is reserved, and its claimants are asked first" if situation.claimants_first else ""


def _reserved(verdict: Verdict) -> Iterator[tuple[str, Device]]:
    """One device for the whole card, however it is sliced. A claimant keeps it when the reservation moves on."""
    situation, facts = verdict.situation, verdict.card.facts
    resource = situation.reserved.resource if situation.reserved and facts and not facts.mig_enabled else None
    claims = [allocation for allocation in situation.allocations if allocation.is_claim and not allocation.lingers]
    others = [*situation.displaced, *(allocation for allocation in situation.allocations if allocation.lingers)]
    for allocation in claims:
        device = _held(verdict, allocation, verdict.reason, surplus=allocation.resource != resource)
        yield (
            allocation.resource,
            replace(device, wait=NOT_LEFT if others else device.wait),
        )
    if facts and resource and all(allocation.resource != resource for allocation in claims):
        # A claimant has no part in MPS, and does not wait for the borrowers that hold a change up.
        reason = "" if verdict.reason == MPS_CHANGING else verdict.reason
        device = _vacant(verdict, facts.uuid, reason or (CLAIMED if claims else ""))
        yield resource, replace(device, rank=len(situation.allocations))


def _vacant(verdict: Verdict, name: str, refusal: str) -> Device:
    cdi_name = device_name(unit_of(name))
    # A pod that kubelet brings back after a reboot must not start on a card that is being reshaped.
    may_start = not verdict.end_jobs and not verdict.situation.working
    wait = verdict.card.proof.obstacle or verdict.situation.mps.wait
    return Device(name, cdi_name, verdict.card.numa_node, refusal, not refusal, may_start, wait, vacant=True)


def _held(verdict: Verdict, allocation: Allocation, refusal: str, surplus: bool) -> Device:
    device = _vacant(verdict, allocation.device, refusal or (NOT_OFFERED if surplus else ""))
    healthy = not device.refusal or allocation.job not in verdict.situation.finishing
    return replace(device, healthy=healthy, surplus=surplus, vacant=False, more=allocation.more)


def _trim(devices: list[Device], excess: set[str]) -> list[Device]:
    """With nothing left to give, the count can fall to what is asked for at once, at no cost to the scheduler."""
    if excess and not any(device.vacant and device.healthy for device in devices):
        devices = [replace(device, healthy=False) if device.id in excess else device for device in devices]
    # Beside the slices that pods have of an earlier setting, those of the new one may be too many for kubelet.
    room, kept = MOST_REPLICAS - sum(device.count for device in devices if not device.vacant), []
    for device in devices:
        if not device.vacant or device.count <= room:
            kept.append(device)
        elif room > 0:
            kept.append(replace(device, more=device.more[: room - 1]))
        room -= device.count * device.vacant
    return kept
