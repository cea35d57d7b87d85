"""What nodes cannot do for themselves. The worker does it whenever Nodes change."""

from __future__ import annotations

from contextlib import suppress

from ..api import NODES, Conflict
from ..policy import Object
from ..resources import WHOLE
from ..store import Store
from . import taint
from .pool import ACCOUNTING


def follow_nodes(store: Store) -> list[str]:
    """Says what it changed."""
    nodes = store.api.list(NODES)
    return [*taint.follow(store, nodes, taint.is_on(store)), *advertise(store, nodes)]


def advertise(store: Store, nodes: list[Object]) -> list[str]:
    """Admission adds the pools' resource at any write to a Node's status, but those can be minutes apart."""
    changes = []
    for node in nodes:
        name, capacity = node["metadata"]["name"], node.get("status", {}).get("capacity", {})
        if WHOLE in capacity and ACCOUNTING not in capacity:
            with suppress(Conflict):
                if ACCOUNTING in store.api.touch_status(NODES, name)["status"].get("capacity", {}):
                    changes.append(f"Open {name} to pools")
    return changes
