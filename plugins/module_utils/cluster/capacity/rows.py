"""The numbers. In every row, total + overcommitted = in use + available + unavailable."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypedDict

from ...nodes import status
from ...nodes.resources import RESERVED_PREFIX, WHOLE
from . import kinds
from .demand import Job
from .supply import Machine, Offer

STATUSES = {
    status.ONLINE: "Ready",
    status.DRAINING: "Maintenance",
    status.PROVISIONING: "Provisioning",
    status.OFFLINE: "Not Ready",
}
REASONS = {
    "owner": "The machine's owner uses or keeps the card.",
    "paused": "The node is paused or cordoned.",
    "offline": "The node is not ready.",
    "failed": "The card is unhealthy, or its device plugin is down.",
    "provisioning": "The node is being set up.",
    "reserved": "The card is kept for a reservation's claimants.",
    "tainted": "The node has a taint that ordinary pods do not tolerate.",
    "pod_limit": "The node has room for no more pods.",
    "changing": "The card is starting, or its MIG layout is changing.",
}
_CARD_CAUSES = ("failed", "owner", "changing", "reserved")
_NOTHING = Offer(0, 0, {})


class Share(TypedDict):
    """One resource on one node."""

    total: int
    in_use: int
    available: int
    reasons: dict[str, int]
    kinds: dict[str, int]


class NodeRow(TypedDict):
    cluster: str
    name: str
    ip: str
    product: str
    physical_gpus: int
    total_instances: int
    instances: str
    allocated: int
    available: int
    unavailable: int
    reasons: dict[str, int]
    status: str
    status_reason: str
    resources: dict[str, Share]


class ResourceRow(TypedDict):
    cluster: str
    type: str
    title: str
    kinds: dict[str, int]
    total: int
    pool_allocated: int
    in_use: int
    available: int
    unavailable: int
    reasons: dict[str, int]
    overcommitted: int
    usage_percent: float


def node_row(cluster: str, name: str, machine: Machine | None, jobs: Collection[Job]) -> NodeRow:
    """`machine` is None for one that is registered and has not joined."""
    state, reason = (machine.status, machine.status_reason) if machine else status.derive(None)
    shares = _shares(machine, jobs) if machine else {}
    reasons = _added(share["reasons"] for share in shares.values())
    available = sum(share["available"] for share in shares.values())
    # Each type may use all of the node's places for pods, but not at once.
    if machine and (crowded := available - _room(machine, jobs)) > 0:
        available, reasons = available - crowded, _added([reasons, {"pod_limit": crowded}])
    return NodeRow(
        cluster=cluster,
        name=name,
        ip=machine.ip if machine else "",
        product=machine.product if machine else "",
        physical_gpus=machine.physical_gpus if machine else 0,
        total_instances=sum(share["total"] for share in shares.values()),
        instances=kinds.describe(_added(share["kinds"] for share in shares.values())),
        allocated=sum(share["in_use"] for share in shares.values()),
        available=available,
        unavailable=sum(reasons.values()),
        reasons=reasons,
        status=STATUSES[state],
        status_reason=reason,
        resources=shares,
    )


def resource_rows(cluster: str, nodes: Iterable[NodeRow], promised: Mapping[str, int]) -> list[ResourceRow]:
    by_type: dict[str, list[Share]] = defaultdict(list, {name: [] for name, amount in promised.items() if amount})
    for node in nodes:
        for resource, share in node["resources"].items():
            by_type[resource].append(share)
    return [_resource_row(cluster, name, by_type[name], promised.get(name, 0)) for name in sorted(by_type)]


def describe_reasons(reasons: Mapping[str, int]) -> str:
    """Such as `2 owner, 1 failed`."""
    return ", ".join(f"{reasons[reason]} {reason.replace('_', ' ')}" for reason in REASONS if reasons.get(reason))


def _resource_row(cluster: str, resource: str, shares: list[Share], promised: int) -> ResourceRow:
    total, in_use = sum(share["total"] for share in shares), sum(share["in_use"] for share in shares)
    of_kind, reasons = _added(share["kinds"] for share in shares), _added(share["reasons"] for share in shares)
    return ResourceRow(
        cluster=cluster,
        type=resource,
        title=kinds.title(resource, of_kind),
        kinds=of_kind,
        total=total,
        pool_allocated=promised,
        in_use=in_use,
        available=sum(share["available"] for share in shares),
        unavailable=sum(reasons.values()),
        reasons=reasons,
        overcommitted=sum(max(0, share["in_use"] - share["total"]) for share in shares),
        usage_percent=round(100 * in_use / total, 2) if total else 0.0,
    )


def _shares(machine: Machine, jobs: Collection[Job]) -> dict[str, Share]:
    asked: Counter[str] = Counter()
    for job in jobs:
        for resource, amount in job.requests:
            asked[resource] += amount
    claims = {resource: asked.pop(resource) for resource in list(asked) if resource.startswith(RESERVED_PREFIX)}
    claimed, room = _claimed(machine, claims), _room(machine, jobs)
    listed = {resource for resource, offer in machine.offers.items() if offer.total}
    return {name: _share(machine, name, asked[name], claimed[name], room) for name in sorted(listed | asked.keys())}


def _share(machine: Machine, resource: str, asked: int, claimed: int, room: int) -> Share:
    offer, block = machine.offers.get(resource, _NOTHING), machine.block_for(resource)
    # A claimant and the borrower that it evicts hold one card between them.
    in_use = max(asked, min(asked + claimed, offer.total))
    idle = max(0, offer.total - in_use)
    free = max(0, min(offer.allocatable - asked, idle))
    available = 0 if block else min(free, room)
    if block in ("offline", "provisioning"):  # What such a node last said of its cards may be long out of date.
        reasons = _added([{block: idle}])
    else:
        reasons = _added([{block or "pod_limit": free - available}, _withheld(machine, resource, idle - free)])
    return Share(total=offer.total, in_use=in_use, available=available, reasons=reasons, kinds=dict(offer.kinds))


def _withheld(machine: Machine, resource: str, left: int) -> dict[str, int]:
    if not left:
        return {}
    reasons: Counter[str] = Counter()
    for cause in _CARD_CAUSES:
        explained = sum(unit.replicas for unit in machine.units if (unit.resource, unit.cause) == (resource, cause))
        reasons[cause] = min(explained, left - reasons.total())
    reasons[machine.usual_cause] += left - reasons.total()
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


def _room(machine: Machine, jobs: Collection[Job]) -> int:
    return max(0, machine.places - len(jobs))


def _added(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    sums: dict[str, int] = {}
    for each in amounts:
        for key, amount in each.items():
            if amount:
                sums[key] = sums.get(key, 0) + amount
    return sums
