"""What nodes and pools cannot do for themselves. The worker does it whenever they change."""

from __future__ import annotations

from contextlib import suppress

from ...base.errors import FleetError
from ...base.waiting import wait_until
from ...kube.errors import ApiError, Conflict, NotFound
from ...kube.paths import NODES
from ...nodes.resources import WHOLE
from ..policy import Object
from ..store import Store
from . import spare, taint
from .bounds import Bounds, title
from .pool import ACCOUNTING


def follow_nodes(store: Store) -> list[str]:
    """Says what it changed."""
    nodes = store.api.list(NODES)
    return [*taint.follow(store, nodes, taint.is_on(store)), *advertise(store, nodes)]


def follow_pools(store: Store, nodes: list[Object] | None = None) -> list[str]:
    """Says what it changed. One pool that fails does not keep the others from following."""
    bounds, changes = Bounds(store, nodes), []
    problems = list(bounds.warnings)
    for each in bounds.outdated():
        try:
            store.api.apply(each)
            changes.append(title(each))
        except ApiError as error:
            problems.append(f"{title(each)}: {error}")
    if problems:
        raise FleetError(" ".join(problems))
    return changes


def advertise(store: Store, nodes: list[Object]) -> list[str]:
    """Admission adds the pools' resources at any write to a Node's status, but those can be minutes apart."""
    changes = []
    for name in (node["metadata"]["name"] for node in filter(_is_closed, nodes)):
        with suppress(Conflict, NotFound):
            if not _is_closed(store.api.patch(f"{NODES}/{name}/status", {})):
                changes.append(f"Open {name} to pools")
    return changes


def await_nodes(store: Store, seconds: float) -> None:
    """For a policy that has just been stored. Until a node has its resources, no new pod of a pool can go there."""

    def closed() -> list[str]:
        return [node["metadata"]["name"] for node in filter(_is_closed, store.api.list(NODES))]

    def opened() -> bool:
        advertise(store, store.api.list(NODES))
        return not closed()

    if not wait_until(opened, seconds):
        fix = "Restart k3s on this server, and run again."
        raise FleetError(f"Admission does not open {', '.join(closed())} to pools. {fix}")


def _is_closed(node: Object) -> bool:
    capacity = node.get("status", {}).get("capacity", {})
    return (WHOLE in capacity and ACCOUNTING not in capacity) or spare.is_lacking(node)
