"""Removing a node from the cluster."""

from dataclasses import replace
from datetime import timedelta
from typing import TypedDict

from ..base.errors import Denied
from ..base.node_names import derive
from ..cluster.holds import kept_holds
from ..cluster.records import Registration, Reservation, Token, timestamp
from ..cluster.registration import bootstrap, roster, volumes
from ..cluster.reservations.changes import forget_node
from ..cluster.store import Store, retrying
from ..kube.paths import NODES, SYSTEM_SECRETS
from ..nodes.names import SERVER_LABEL, password_secret
from . import registrations
from .core import Context, no_such_node, use_case
from .rights import ANY

# k3s signs for 365 days, and its certificates cannot be revoked.
CERTIFICATE_LIFE = timedelta(days=366)


class Removal(TypedDict):
    changed: bool


@use_case("nodes.read", "GET /nodes/{name}/volumes")
def list_volumes(ctx: Context, name: str) -> list[volumes.Volume]:
    """List the tenants' volumes on a node's own disk. Removing the node deletes none of them."""
    return volumes.on_node(ctx.api.list("/api/v1/persistentvolumes"), name)


@use_case("nodes.delete", "DELETE /nodes/{name}")
def remove_node(ctx: Context, name: str, release: bool = False) -> Removal:
    """Drop the Node, its password, registration, tunnel key and port. A repeat finishes a removal that was cut short.

    The name stays its owner's, unless an admin says `release`.
    """
    store = ctx.store
    if release:
        ctx.require("nodes.delete", ANY)
    if not name or name != derive(name):
        raise no_such_node(name)
    store.settings()  # It refuses a cluster that is not ours.
    found, node = store.get(Registration, name), ctx.api.get(NODES, name)
    if node and SERVER_LABEL in node["metadata"].get("labels", {}) and not ctx.direct:
        fix = "Deleting it takes it out of etcd, so that needs the cluster's admin kubeconfig."
        raise Denied(409, "is_server", f"{name} is a server. {fix}")
    if found or ctx.scope("nodes.delete") is not ANY:
        found = retrying(lambda: _shut_out(ctx, name))
        retrying(lambda: _reserve(store, found))
        # Before the Node goes, or a kubelet that still runs would make it anew.
        roster.synchronise(store)
        bootstrap.discard(store, found)
        retrying(lambda: _close_tokens(store, name))
    if ctx.may("nodes.override"):
        kept_holds.forget(store, name)
    else:
        retrying(lambda: kept_holds.keep(store, name, ctx.api.get(NODES, name)))
    ctx.api.delete(NODES, name)
    unreserved = forget_node(store, ctx.principal, name)
    password = ctx.api.delete(SYSTEM_SECRETS, password_secret(name))
    if found:
        store.delete(found)
    released = release and store.delete(Reservation(name=name))
    changed = bool(found or node or password or released or unreserved)
    if changed:
        ctx.audit("node.remove", name, released=released)
    return Removal(changed=changed)


def _shut_out(ctx: Context, name: str) -> Registration:
    return ctx.store.save(replace(registrations.find(ctx, name), removing=True, tunnel_key="", remote_admin=False))


def _reserve(store: Store, node: Registration) -> None:
    earlier = store.get(Reservation, node.name) or Reservation(name=node.name)
    owner_id = owner.identity if (owner := store.owner_of(node)) else "gone"
    store.save(replace(earlier, owner=node.owner, owner_id=owner_id, expires=timestamp(CERTIFICATE_LIFE)))


def _close_tokens(store: Store, name: str) -> None:
    for token in store.list(Token):
        if token.node == name and not token.closed:
            store.save(replace(token, closed=True))
