"""The numbers. In every row, total + overcommitted = in use + available + unavailable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypedDict

from ...nodes import status
from . import availability, kinds
from .availability import REASONS, Units
from .demand import Job
from .marks import EXACT
from .supply import Machine

STATUSES = {
    status.ONLINE: "Ready",
    status.DRAINING: "Maintenance",
    status.PROVISIONING: "Provisioning",
    status.OFFLINE: "Not Ready",
}


class Share(TypedDict):
    """One resource on one node."""

    total: int
    in_use: int
    available: int
    reasons: dict[str, int]
    kinds: dict[str, int]
    overcommitted: int


class NodeRow(TypedDict):
    cluster: str
    name: str
    ip: str
    product: str
    models: list[str]
    """The models of its cards, which stay the same however those are shared."""
    physical_gpus: int
    physical_gpus_bound: str
    """`exact`, or else `at_least` or `at_most` where nothing says how many cards there are."""
    total_instances: int
    instances: str
    allocated: int
    available: int
    unavailable: int
    reasons: dict[str, int]
    overcommitted: int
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
    found = availability.of_node(machine, jobs) if machine else None
    shares = {resource: _share(units) for resource, units in found.resources.items()} if found else {}
    reasons = _added(share["reasons"] for share in shares.values())
    available = sum(share["available"] for share in shares.values())
    # Each type may use all of the node's places for pods, but not at once.
    if found and (crowded := sum(e.available for e in found.resources.values() if not e.small) - found.places) > 0:
        available, reasons = available - crowded, _added([reasons, {"pod_limit": crowded}])
    return NodeRow(
        cluster=cluster,
        name=name,
        ip=machine.ip if machine else "",
        product=machine.product if machine else "",
        physical_gpus=machine.physical_gpus if machine else 0,
        models=machine.models if machine else [],
        physical_gpus_bound=machine.bound if machine else EXACT,
        total_instances=sum(share["total"] for share in shares.values()),
        instances=kinds.describe(_added(share["kinds"] for share in shares.values())),
        allocated=sum(share["in_use"] for share in shares.values()),
        available=available,
        unavailable=sum(reasons.values()),
        reasons=reasons,
        overcommitted=sum(share["overcommitted"] for share in shares.values()),
        status=STATUSES[state],
        status_reason=reason,
        resources=shares,
    )


def resource_rows(cluster: str, nodes: Iterable[NodeRow], promised: Mapping[str, int]) -> list[ResourceRow]:
    usual = (name for name, amount in promised.items() if amount and kinds.kind_of(name) not in (None, kinds.UNKNOWN))
    by_type: dict[str, list[Share]] = defaultdict(list, {name: [] for name in usual})
    for node in nodes:
        for resource, share in node["resources"].items():
            by_type[resource].append(share)
    return [_resource_row(cluster, name, by_type[name], promised.get(name, 0)) for name in sorted(by_type)]


def describe_reasons(reasons: Mapping[str, int]) -> str:
    """Such as `2 owner, 1 failed`."""
    return ", ".join(f"{reasons[reason]} {availability.word(reason)}" for reason in REASONS if reasons.get(reason))


def describe_count(nodes: Collection[NodeRow]) -> str:
    """Their physical cards, such as `8` or `at most 10`."""
    bounds = {node.get("physical_gpus_bound", EXACT) for node in nodes} - {EXACT}
    word = "roughly " if len(bounds) > 1 else "".join(f"{bound.replace('_', ' ')} " for bound in bounds)
    return f"{word}{sum(node['physical_gpus'] for node in nodes):,}"


def describe_instances(node: NodeRow) -> str:
    """Such as `2 Full (3 more in use)`."""
    return node["instances"] + (f" ({over} more in use)" if (over := node.get("overcommitted")) else "")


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
        overcommitted=sum(share["overcommitted"] for share in shares),
        usage_percent=round(100 * in_use / total, 2) if total else 0.0,
    )


def _share(units: Units) -> Share:
    return Share(
        total=units.total,
        in_use=units.in_use,
        available=units.available,
        reasons=units.reasons,
        kinds=units.kinds,
        overcommitted=units.overcommitted,
    )


def _added(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    sums: dict[str, int] = {}
    for each in amounts:
        for key, amount in each.items():
            if amount:
                sums[key] = sums.get(key, 0) + amount
    return sums
