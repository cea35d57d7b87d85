"""Users and their access keys."""

from __future__ import annotations

import hmac
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...base.errors import FleetError
from ...kube.errors import Conflict
from ...nodes import credentials
from ...nodes.credentials import Credential
from ..records import ADMIN, OWNER, Registration, User, timestamp
from ..registration import tokens
from ..store import Caller, Denied, Store, retrying

MOST_KEYS = 20


def authenticate(store: Store, key: Credential) -> User:
    user = store.get(User, key.user)
    stored = user.keys.get(key.id, {}).get("hash", "") if user else ""
    if not user or not hmac.compare_digest(stored, credentials.digest(key.secret)):
        raise Denied(401, "key_unknown", "The hub does not know this access key, or it was revoked. Ask for a new one.")
    return user


def checked_name(typed: str) -> str:
    try:
        return credentials.user_name(typed)
    except FleetError as error:
        raise Denied(422, "bad_name", str(error)) from None


def find(store: Store, caller: Caller, name: str) -> User:
    """A user sees only themselves, unless an admin."""
    caller.require(ADMIN, OWNER)
    name = checked_name(name)
    user = store.get(User, name) if caller.is_admin or caller.name == name else None
    if not user:
        raise Denied(404, "not_found", f"There is no user {name}. See `gpufleet user list`.")
    return user


def listing(store: Store, caller: Caller) -> list[User]:
    caller.require(ADMIN)
    return store.list(User)


def add(store: Store, caller: Caller, name: str, role: str = OWNER) -> User:
    """The user has no key yet."""
    caller.require(ADMIN)
    name = checked_name(name)
    try:
        user = store.save(User(name=name, id=secrets.token_hex(16), role=_checked_role(role), created_by=str(caller)))
    except Conflict:
        message = f"There is a user {name} already. Choose another name, or run `gpufleet user invite {name}`."
        raise Denied(409, "user_exists", message) from None
    store.audit(caller, "user.add", name, role=role)
    return user


def set_role(store: Store, caller: Caller, name: str, role: str) -> User:
    caller.require(ADMIN)
    if _checked_role(role) != ADMIN:
        check_not_last_admin(store, find(store, caller, name))
    user = retrying(lambda: store.save(replace(find(store, caller, name), role=role)))
    store.audit(caller, "user.role", user.name, role=role)
    return user


def add_key(store: Store, caller: Caller, name: str) -> Credential:
    """This is the only time that the key is seen."""
    settings = store.settings()
    key = credentials.generate(credentials.KEY, settings.pin, settings.addresses, checked_name(name))
    accept_key(store, caller, name, key.id, credentials.digest(key.secret))
    return key


def accept_key(store: Store, caller: Caller, name: str, key_id: str, key_hash: str) -> None:
    """Store the hash of a key that was made elsewhere."""
    caller.require(ADMIN)

    def attempt() -> User:
        user = find(store, caller, name)
        if len(user.keys) >= MOST_KEYS:
            raise Denied(409, "too_many_keys", f"{user.name} has {MOST_KEYS} keys. Revoke one first.")
        return store.save(replace(user, keys={**user.keys, key_id: {"hash": key_hash, "created": timestamp()}}))

    store.audit(caller, "key.add", retrying(attempt).name, key=key_id)


def revoke_key(store: Store, caller: Caller, name: str, key_id: str) -> User:
    def attempt() -> User:
        user = find(store, caller, name)
        if key_id not in user.keys:
            raise Denied(404, "not_found", f"{user.name} has no key of that id. See `gpufleet user list`.")
        return store.save(replace(user, keys={id_: key for id_, key in user.keys.items() if id_ != key_id}))

    user = retrying(attempt)
    store.audit(caller, "key.revoke", user.name, key=key_id)
    return user


def check_not_last_admin(store: Store, user: User) -> None:
    if [other.name for other in store.list(User) if other.role == ADMIN] == [user.name]:
        raise Denied(409, "last_admin", f"{user.name} is the only admin. Add another first.")


def check_removable(store: Store, user: User) -> None:
    """The nodes would be left with nobody to answer for them."""
    check_not_last_admin(store, user)
    owned = [registration.name for registration in store.list(Registration) if registration.belongs_to(user)]
    if owned:
        fix = "Uninstall or delete those nodes first. To shut the user out at once, revoke their keys."
        raise Denied(409, "user_has_nodes", f"{user.name} owns {', '.join(owned)}. {fix}")


def remove(store: Store, caller: Caller, name: str) -> None:
    caller.require(ADMIN)
    user = find(store, caller, name)
    check_removable(store, user)
    for token in tokens.listing(store, caller):
        if token.belongs_to(user) and token.state == "active":
            tokens.revoke(store, caller, token.name)
    store.delete(user)
    store.audit(caller, "user.remove", user.name)


def plan_user(
    store: Store, caller: Caller, name: str, role: str | None, state: str, new_key: bool
) -> dict[str, Callable[[], object]]:
    """The steps to a state, by their summaries. The one that makes a key returns its text."""
    name = checked_name(name)
    user = store.get(User, name)
    steps: dict[str, Callable[[], object]] = {}
    if state == "absent":
        if user:
            check_removable(store, user)
            steps[f"remove the user {name}"] = partial(remove, store, caller, name)
        return steps
    if not user:
        steps[f"add the {role or OWNER} {name}"] = partial(add, store, caller, name, role or OWNER)
    elif role and role != user.role:
        check_not_last_admin(store, user)
        steps[f"make {name} an {role}"] = partial(set_role, store, caller, name, role)
    keys = user.keys if user else {}
    for key_id in keys if new_key or state == "disabled" else ():
        steps[f"revoke the key {key_id}"] = partial(revoke_key, store, caller, name, key_id)
    if state == "present" and (new_key or not keys):
        steps[f"give {name} a key"] = lambda: add_key(store, caller, name).text
    return steps


def _checked_role(role: str) -> str:
    if role not in (OWNER, ADMIN):
        raise Denied(422, "bad_role", f"There is no role {role[:80]!r}. Use owner or admin.")
    return role
