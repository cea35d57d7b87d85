"""Redeeming a registration token."""

from __future__ import annotations

import hmac
from dataclasses import replace
from datetime import timedelta

from ...base.errors import Denied
from ...base.node_names import LONGEST, derive
from ...kube.paths import NODES, SYSTEM_SECRETS
from ...nodes.access import credentials
from ...nodes.names import password_secret
from ..identity.authenticators import NEW_TOKEN
from ..principal import OWNER, Principal
from ..records import Registration, Reservation, Token, User, timestamp
from ..store import Store, retrying
from . import bootstrap, roster

_RENAME = "give this machine another name with gpufleet_node_name"


def preview(store: Store, token: Token, name: str, machine_key: str = "") -> None:
    """Raise what `redeem` would, and change nothing. A machine that has no key yet gives none."""
    _preview(store, token, name, credentials.digest(machine_key))


def foresee(store: Store, token: Token, name: str, registered: bool) -> None:
    """As `preview`, for a play. It has no machine's key, and says whether that is the `registered` one."""
    found = store.get(Registration, name) if registered else None
    _preview(store, token, name, found.machine_key_hash if found else credentials.digest(""))


def _preview(store: Store, token: Token, name: str, key_hash: str) -> None:
    _claimable(store, token, _check_token(store, token, name, key_hash), name, key_hash)


def redeem(
    store: Store, token: Token, name: str, machine_key: str, join: bool = True, source: str = ""
) -> tuple[Registration, str]:
    """The registration and, with `join`, a bootstrap token. Repeating it finishes what a crash cut short."""
    if not credentials.is_machine_key(machine_key):
        raise Denied(422, "bad_machine_key", "That is no machine key. Register with `gpufleet node install`.")
    key_hash, settings = credentials.digest(machine_key), store.settings()

    def attempt() -> Registration:
        current = store.get(Token, token.name) or replace(token, revoked=True)
        owner = _check_token(store, current, name, key_hash)
        try:
            found = _claimable(store, current, owner, name, key_hash)
        except Denied:
            # The name may have gone, just now, to the machine that won this very token.
            _check_token(store, store.get(Token, token.name) or current, name, key_hash)
            raise
        if not current.node:
            # Of all who get here at once, the API server lets one through.
            store.save(replace(current, node=name, machine_key_hash=key_hash))
        if found and found.machine_key_hash != key_hash and not current.grant.get("joined"):
            # Its predecessor may have left a password and no Node, which k3s would hold against it.
            store.api.delete(SYSTEM_SECRETS, password_secret(name))
        wanted = _granted(found, current, owner, name, key_hash)
        if join:
            bootstrap.discard(store, wanted)
            end = timestamp(timedelta(minutes=settings.join_minutes))
            wanted = replace(wanted, join_token=bootstrap.new_id(), join_started=timestamp(), join_expires=end)
        return store.save(wanted)

    registration = retrying(attempt)
    Principal(OWNER, token.owner, source).audit("node.register", name, token=token.name, join=join)
    port = roster.synchronise(store).get(name, 0)
    if store.get(Reservation, name):
        store.delete(Reservation(name=name))
    join_token = bootstrap.mint(store, registration, settings.cluster["ca_hash"]) if join else ""

    def settle() -> Registration:
        current = store.get(Registration, name)
        if not current or current.removing or (join and current.join_token != registration.join_token):
            # Nobody else knows of this bootstrap token any more.
            if join:
                bootstrap.discard(store, registration)
            raise Denied(409, "busy", f"The registration of {name} changed meanwhile. Try again.")
        return current if current.tunnel_port == port else store.save(replace(current, tunnel_port=port))

    return retrying(settle), join_token


def _check_token(store: Store, token: Token, name: str, key_hash: str) -> User:
    """Returns its owner."""
    if not name or name != derive(name):
        fix = f"Use at most {LONGEST} small letters, digits, hyphens and dots."
        raise Denied(422, "bad_name", f"{name[:80]!r} cannot be a node's name. {fix}")
    owner = store.owner_of(token)
    _check_usable(token if owner else replace(token, revoked=True), name, key_hash)
    assert owner
    return owner


def _check_usable(token: Token, name: str, machine_key_hash: str) -> None:
    """Only the machine that used a token may use it again, and only for the same name."""
    if token.node and (token.closed or not hmac.compare_digest(token.machine_key_hash, machine_key_hash)):
        raise Denied(410, "token_used", f"This registration token was already used, by {token.node}. {NEW_TOKEN}")
    if token.revoked:
        raise Denied(410, "token_revoked", f"This registration token was revoked. {NEW_TOKEN}")
    if token.expired:
        raise Denied(410, "token_expired", f"This registration token expired at {token.expires}. {NEW_TOKEN}")
    bound = token.node or token.grant.get("node", name)
    if bound != name:
        raise Denied(409, "token_other_name", f"This registration token is for {bound}, not for {name}. {NEW_TOKEN}")


def _claimable(store: Store, token: Token, owner: User, name: str, key_hash: str) -> Registration | None:
    """The name's registration, if it has one, provided that this machine may have the name."""
    found = store.get(Registration, name)
    if found and found.removing:
        raise Denied(409, "name_taken", f"{name} is half removed. Run `gpufleet node delete {name}`, and try again.")
    if found and hmac.compare_digest(found.machine_key_hash, key_hash):
        if not found.belongs_to(owner) and not token.grant:
            message = f"{name} belongs to another owner than this token does. Uninstall it first, or use their token."
            raise Denied(409, "other_owner", message)
        return found
    # A play vouches that this machine is the Node of that name. What the machine itself says displaces nobody.
    if token.grant.get("joined") and (not found or token.grant.get("replace")):
        return found
    joining = found and bootstrap.is_live(found)
    if joining or (found and not found.belongs_to(owner)) or store.api.get(NODES, name):
        fix = f"If that one is gone for good, run `gpufleet node delete {name}`; if not, {_RENAME}."
        raise Denied(409, "name_taken", f"The cluster knows another machine as {name}. {fix}")
    # Read after the registration: a removal makes the reservation before it deletes that.
    reserved = store.get(Reservation, name)
    if not found and reserved and not reserved.belongs_to(owner) and reserved.expires > timestamp():
        message = f"The name {name} is kept for its last owner until {reserved.expires}."
        fix = f"Ask an admin to run `gpufleet node delete {name} --release`, or {_RENAME}."
        raise Denied(409, "name_reserved", f"{message} {fix}")
    if "." in name and not (found or token.grant or (reserved and reserved.owner == token.owner)):
        # k3s puts every node's name in cluster DNS, where it would stand for a host on the internet.
        fix = f"Call it {name.partition('.')[0]}, with gpufleet_node_name or --name."
        raise Denied(422, "bad_name", f"A lent machine's name may have no dot, and {name} has. {fix}")
    return found


def _granted(found: Registration | None, token: Token, owner: User, name: str, key_hash: str) -> Registration:
    kept = found or Registration(name=name, lent=not token.grant)
    if kept.machine_key_hash != key_hash:
        kept = replace(kept, machine_key_hash=key_hash, tunnel_key="", host_key="", remote_admin=False)
    lent, variables = token.grant.get("lent", kept.lent), token.grant.get("variables", kept.variables)
    return replace(kept, owner=owner.name, owner_id=owner.identity, lent=lent, variables=variables)
