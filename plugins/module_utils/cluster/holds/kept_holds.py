"""Carries an admin's hold or cordon over a reinstall, so that an owner cannot shed it by removing the node."""

from __future__ import annotations

from ...nodes import holds
from ...nodes.holds import NoSuchNode
from ..policy import Object
from ..principal import Principal
from ..records import KeptHolds, Registration, Reservation
from ..store import Store

OF_THE_NODE = (holds.OWNER, holds.MODE_SWITCH)


def keep(store: Store, name: str, node: Object | None) -> None:
    """Call it before the Node goes."""
    if node and (held := {hold["holder"]: hold for hold in holds.read(node) if hold["holder"] not in OF_THE_NODE}):
        earlier = store.get(KeptHolds, name)
        stored, waiting = (earlier.stored, earlier.holds) if earlier else ({}, {})
        store.save(KeptHolds(name=name, stored=stored, holds=waiting | held, node_uid=node["metadata"]["uid"]))


def forget(store: Store, name: str) -> None:
    if earlier := store.get(KeptHolds, name):
        store.delete(earlier)


def restore(store: Store, caller: Principal) -> bool:
    """Put kept holds on the Nodes that have come back. Says whether one is about to."""
    expected = False
    for kept in store.list(KeptHolds):
        try:
            back = holds.get_node(store.api, kept.name)["metadata"]["uid"] != kept.node_uid
        except NoSuchNode:
            back = False
        if back:
            holds.restore(store.api, kept.name, kept.holds)
            caller.audit("hold.restore", kept.name, holders=sorted(kept.holds))
            store.delete(kept)
        elif store.get(Registration, kept.name):
            expected = True
        elif not store.get(Reservation, kept.name):
            store.delete(kept)
    return expected
