"""Registered nodes: who may see one, what it may say about itself, and its removal."""

from __future__ import annotations

import base64
import hmac
import re
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ...base.node_names import derive
from ...kube.paths import NODES, SYSTEM_SECRETS, collection
from ...nodes import credentials
from ...nodes.names import SERVER_LABEL, password_secret
from ..holds import kept_holds
from ..pools import reservations
from ..records import ADMIN, NODE, OWNER, Registration, Reservation, Token, timestamp
from ..store import Caller, Denied, Store, retrying
from . import bootstrap, roster, volumes

# k3s signs for 365 days, and its certificates cannot be revoked.
CERTIFICATE_LIFE = timedelta(days=366)
_KEY_TYPES = "ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(?:256|384|521)"


def authenticate(store: Store, credential: str) -> Registration:
    key, _, name = credential.partition("@")
    found = store.get(Registration, name) if name == derive(name) else None
    if not found or not hmac.compare_digest(found.machine_key_hash, credentials.digest(key)):
        raise Denied(401, "node_unknown", "The hub does not know this machine. Install it again, with a new token.")
    return found


def visible(caller: Caller, registration: Registration) -> bool:
    return caller.is_admin or caller.owns(registration) or (caller.role, caller.name) == (NODE, registration.name)


def listing(store: Store, caller: Caller) -> list[Registration]:
    return [registration for registration in store.list(Registration) if visible(caller, registration)]


def find(store: Store, caller: Caller, name: str) -> Registration:
    """Another's node reads as missing."""
    found = store.get(Registration, name) if name == derive(name) else None
    if not found or not visible(caller, found):
        raise _missing(name)
    return found


def update(
    store: Store,
    caller: Caller,
    name: str,
    tunnel_key: str | None = None,
    host_key: str | None = None,
    remote_admin: bool | None = None,
) -> Registration:
    """Only the machine says what its keys are, and whether it lets admins in. None leaves a field as it is."""
    given: dict[str, Any] = {
        "tunnel_key": tunnel_key and _public_key(tunnel_key, "tunnel_key"),
        "host_key": host_key and _public_key(host_key, "host_key"),
        "remote_admin": remote_admin,
    }

    def attempt() -> Registration:
        found = find(store, caller, name)
        if caller.role == OWNER:
            raise Denied(403, "forbidden", f"That is set on {name} itself, by `sudo gpufleet node install`.")
        if found.removing:
            raise _missing(name)
        changes = {key: value for key, value in given.items() if value not in (None, getattr(found, key))}
        # Whoever names another node's key could keep that node's tunnel from opening.
        if changes.get("tunnel_key") and any(r.tunnel_key == changes["tunnel_key"] for r in store.list(Registration)):
            raise Denied(409, "key_in_use", "Another node has that tunnel key. Make a new one on this machine.")
        if changes:
            found = store.save(replace(found, **changes))
            store.audit(caller, "node.update", name, **changes)
        return found

    return retrying(attempt)


def volumes_on(store: Store, caller: Caller, name: str) -> list[volumes.Volume]:
    if not caller.is_admin:
        find(store, caller, name)
    return volumes.on_node(store.api.list(collection("v1", "PersistentVolume")), name)


def remove(store: Store, caller: Caller, name: str, release: bool = False, servers: bool = False) -> bool:
    """Drop all that the cluster has of a node, and say whether there was anything. A repeat finishes a cut removal.

    The name stays its owner's unless an admin says `release`. Only with `servers` may a server go.
    """
    if release:
        caller.require(ADMIN)
    if not name or name != derive(name):
        raise _missing(name)
    found = store.get(Registration, name) if caller.is_admin else find(store, caller, name)
    node = store.api.get(NODES, name)
    if node and SERVER_LABEL in node["metadata"].get("labels", {}) and not servers:
        fix = "Deleting it takes it out of etcd, so that needs the cluster's admin kubeconfig."
        raise Denied(409, "is_server", f"{name} is a server. {fix}")
    if found:
        found = retrying(lambda: _shut_out(store, caller, name))
        retrying(lambda: _reserve(store, found))
        # Before the Node goes, or a kubelet that still runs would make it anew.
        roster.synchronise(store)
        bootstrap.discard(store, found)
        retrying(lambda: _close_tokens(store, name))
    retrying(lambda: kept_holds.keep(store, caller, name, store.api.get(NODES, name)))
    store.api.delete(NODES, name)
    unreserved = reservations.forget_node(store, caller, name)
    password = store.api.delete(SYSTEM_SECRETS, password_secret(name))
    if found:
        store.delete(found)
    released = release and store.delete(Reservation(name=name))
    changed = bool(found or node or password or released or unreserved)
    if changed:
        store.audit(caller, "node.remove", name, released=released)
    return changed


def _shut_out(store: Store, caller: Caller, name: str) -> Registration:
    return store.save(replace(find(store, caller, name), removing=True, tunnel_key="", remote_admin=False))


def _reserve(store: Store, node: Registration) -> None:
    earlier = store.get(Reservation, node.name) or Reservation(name=node.name)
    owner_id = owner.identity if (owner := store.owner_of(node)) else "gone"
    store.save(replace(earlier, owner=node.owner, owner_id=owner_id, expires=timestamp(CERTIFICATE_LIFE)))


def _close_tokens(store: Store, name: str) -> None:
    for token in store.list(Token):
        if token.node == name and not token.closed:
            store.save(replace(token, closed=True))


def _public_key(text: str, field: str) -> str:
    """Type and key alone. It ends up in authorized_keys and known_hosts, where anything more would be an order."""
    match = re.fullmatch(
        rf"({_KEY_TYPES}) ((?:[A-Za-z0-9+/]{{4}}){{12,360}}(?:[A-Za-z0-9+/=]{{4}})?)( .*)?", text.strip()
    )
    try:
        blob = base64.b64decode(match[2], validate=True) if match else b""
    except ValueError:
        blob = b""
    if not match or not blob.startswith(len(match[1]).to_bytes(4, "big") + match[1].encode()):
        raise Denied(422, "bad_key", f"{field} is no SSH public key. Give one line, such as `ssh-ed25519 AAAA...`.")
    return f"{match[1]} {base64.b64encode(blob).decode()}"


def _missing(name: str) -> Denied:
    return Denied(404, "not_found", f"There is no node {name[:80]!r} that you may see. See `gpufleet node list`.")
