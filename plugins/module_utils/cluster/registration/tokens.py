"""Registration tokens: single-use, with an end, and stored as hashes."""

from __future__ import annotations

import hmac
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ...nodes import credentials
from ...nodes.credentials import Credential
from ..records import ADMIN, OWNER, Registration, Token, User, timestamp
from ..store import Caller, Denied, Store, retrying

DEFAULT_TTL = "24h"
PLAY_TTL = "30m"
LONGEST = timedelta(days=30)
# An owner's tokens that have not reached their end, so that one owner cannot fill the cluster's database.
MOST_CURRENT = 100
MOST_KEPT = 1000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_NEW = "Make a new one with `gpufleet node token create`."


def lifetime(ttl: str) -> timedelta:
    """From text such as 90m, 24h or 7d."""
    match = re.fullmatch(r"([0-9]{1,7}) ?([smhd])", ttl.strip().lower())
    found = timedelta(seconds=int(match[1]) * _UNITS[match[2]]) if match else timedelta()
    if not timedelta() < found <= LONGEST:
        fix = f"Give a number with a unit, such as 90m, 24h or 7d, of at most {LONGEST.days} days."
        raise Denied(422, "bad_ttl", f"{ttl[:80]!r} cannot be a token's lifetime. {fix}")
    return found


def draft(
    store: Store,
    caller: Caller,
    owner: str = "",
    ttl: str = DEFAULT_TTL,
    description: str = "",
    grant: dict[str, Any] | None = None,
) -> tuple[Token, Credential]:
    """What `create` would store and return."""
    caller.require(ADMIN, OWNER)
    owner = owner.strip().lower() or caller.name
    if owner != caller.name or grant:
        caller.require(ADMIN)
    if not (user := (owner == caller.name and caller.user) or store.get(User, owner)):
        raise Denied(404, "not_found", f"There is no user {owner[:80]}. Add one with `gpufleet user add`.")
    if len(description) > 200 or not description.isprintable():
        raise Denied(422, "bad_description", "A token's description is one line of at most 200 characters.")
    if not caller.is_admin:
        own = listing(store, caller)
        if len(own) >= MOST_KEPT or sum(token.state == "active" for token in own) >= MOST_CURRENT:
            raise Denied(409, "too_many_tokens", f"{owner} has too many tokens. Revoke some, or ask an admin.")
    settings = store.settings()
    secret = credentials.generate(credentials.TOKEN, settings.pin, settings.addresses)
    token = Token(
        name=secret.id,
        owner=owner,
        owner_id=user.identity,
        secret_hash=credentials.digest(secret.secret),
        expires=timestamp(lifetime(ttl)),
        description=description,
        created_by=str(caller),
        grant=grant or {},
    )
    return token, secret


def create(
    store: Store,
    caller: Caller,
    owner: str = "",
    ttl: str = DEFAULT_TTL,
    description: str = "",
    grant: dict[str, Any] | None = None,
) -> tuple[Token, Credential]:
    """The token is the caller's unless an admin names its `owner`. This is the only time that its text is seen."""
    token, secret = draft(store, caller, owner, ttl, description, grant)
    token = store.save(token)
    store.audit(caller, "token.create", token.name, owner=token.owner, expires=token.expires)
    return token, secret


def listing(store: Store, caller: Caller) -> list[Token]:
    caller.require(ADMIN, OWNER)
    visible = (token for token in store.list(Token) if caller.is_admin or caller.owns(token))
    return sorted(visible, key=lambda token: (token.created, token.name))


def find(store: Store, caller: Caller, token_id: str) -> Token:
    caller.require(ADMIN, OWNER)
    token_id = token_id.strip().lower()
    # What was given may be a whole token, which must not be repeated.
    token = store.get(Token, token_id) if re.fullmatch(r"[0-9a-f]{10}", token_id) else None
    if not token or not (caller.is_admin or caller.owns(token)):
        raise Denied(404, "not_found", "There is no token of that id. See `gpufleet node token list`.")
    return token


def revoke(store: Store, caller: Caller, token_id: str) -> Token:
    """A used token's node stays, but can no longer repeat its install with it."""

    def attempt() -> Token:
        token = find(store, caller, token_id)
        if not token.revoked:
            token = store.save(replace(token, revoked=True))
            store.audit(caller, "token.revoke", token.name)
        return token

    return retrying(attempt)


def authenticate(store: Store, presented: Credential) -> Token:
    token = store.get(Token, presented.id)
    if not token or not hmac.compare_digest(token.secret_hash, credentials.digest(presented.secret)):
        raise Denied(401, "token_unknown", f"The hub does not know this registration token. {_NEW}")
    return token


def check_usable(token: Token, name: str, machine_key_hash: str) -> None:
    """Only the machine that used a token may use it again, and only for the same name."""
    if token.node and (token.closed or not hmac.compare_digest(token.machine_key_hash, machine_key_hash)):
        raise Denied(410, "token_used", f"This registration token was already used, by {token.node}. {_NEW}")
    if token.revoked:
        raise Denied(410, "token_revoked", f"This registration token was revoked. {_NEW}")
    if token.expired:
        raise Denied(410, "token_expired", f"This registration token expired at {token.expires}. {_NEW}")
    bound = token.node or token.grant.get("node", name)
    if bound != name:
        raise Denied(409, "token_other_name", f"This registration token is for {bound}, not for {name}. {_NEW}")


def create_for_hosts(
    store: Store, caller: Caller, hosts: Sequence[dict[str, Any]]
) -> tuple[dict[str, str], dict[str, str]]:
    """By name, a short-lived token for each host of a play, and the reason for each that gets none."""
    names = {host["name"] for host in hosts}
    for token in listing(store, caller):
        if token.state == "active" and token.grant.get("node") in names:
            revoke(store, caller, token.name)
    known, admin = {user.name: user for user in store.list(User)}, first_admin(store)
    owners = {each.name: each.owner for each in store.list(Registration) if each.belongs_to(known.get(each.owner))}
    made, errors = {}, {}
    for host in hosts:
        name = host["name"]
        grant = {key: host[key] for key in ("lent", "variables", "joined", "replace") if host.get(key) is not None}
        try:
            owner = host.get("owner") or owners.get(name, admin)
            made[name] = create(store, caller, owner, PLAY_TTL, "By a playbook", {"node": name, **grant})[1].text
        except Denied as refusal:
            errors[name] = str(refusal)
    return made, errors


def first_admin(store: Store) -> str:
    admins = sorted((user.created, user.name) for user in store.list(User) if user.role == ADMIN)
    if not admins:
        raise Denied(409, "no_admin", "The hub has no admin yet. Run the site playbook on the first server.")
    return admins[0][1]
