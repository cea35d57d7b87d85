"""Users, their access keys, and the links that sign a browser in."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, TypedDict, cast

from ..base.errors import Denied, FleetError
from ..cluster.identity import sessions
from ..cluster.principal import ADMIN, OWNER
from ..cluster.records import Registration, Token, User, timestamp
from ..cluster.store import Store, retrying
from ..kube.errors import Conflict
from ..nodes import credentials
from . import tokens
from .core import Context, use_case
from .rights import ANY

MOST_KEYS = 20
Role = Literal["admin", "owner", "node"]


class Identity(TypedDict):
    name: str
    role: Role


class Key(TypedDict):
    id: str
    created: str


class UserInfo(Identity):
    created: str
    created_by: str
    keys: list[Key]


class UserWithKey(UserInfo):
    key: str


class Link(TypedDict):
    user: str
    path: str
    seconds: int


@use_case("hub.read", "GET /me")
def whoami(ctx: Context) -> Identity:
    """The caller's name and role."""
    return Identity(name=ctx.principal.name, role=cast(Role, ctx.principal.role))


@use_case("users.manage", "GET /users")
def listing(ctx: Context) -> list[UserInfo]:
    """Every user, with the ids of their keys."""
    return [_info(user) for user in ctx.store.list(User)]


@use_case("users.manage", "POST /users", status=201)
def add(ctx: Context, name: str, role: str = OWNER) -> UserWithKey:
    """The answer holds the user's first key, which is never shown again."""
    return add_key(ctx, _create(ctx, name, role).name)


@use_case("users.manage", "DELETE /users/{name}")
def remove(ctx: Context, name: str) -> None:
    """Remove a user who owns no node, with their keys and unused tokens."""
    user = _find(ctx, name)
    _check_removable(ctx.store, user)
    for token_id in _unused_tokens(ctx, user):
        tokens.revoke(ctx, token_id)
    ctx.store.delete(user)
    ctx.audit("user.remove", user.name)


@use_case("users.manage", "POST /users/{name}/keys", status=201)
def add_key(ctx: Context, name: str) -> UserWithKey:
    """The answer holds the new key, which is never shown again."""
    settings = ctx.store.settings()
    key = credentials.generate(credentials.KEY, settings.pin, settings.addresses, _checked_name(name))
    return {**_info(_store_key(ctx, name, key.id, credentials.digest(key.secret))), "key": key.text}


@use_case("users.manage")
def accept_admin_key(ctx: Context, name: str, key_id: str, key_hash: str) -> None:
    """Store the hash of a key that was made elsewhere, for an admin who is added if need be."""
    user = ctx.store.get(User, name) or _create(ctx, name, ADMIN)
    if user.role != ADMIN:
        raise FleetError(f"The user {user.name} is no admin. Set hub_admin to another name.")
    _store_key(ctx, user.name, key_id, key_hash)


@use_case("users.manage")
def expect_admin(ctx: Context, name: str) -> bool:
    """Have a rehearsal count on that admin. False if the cluster has no hub yet."""
    assert ctx.is_rehearsal
    try:
        ctx.store.settings()
    except Denied:
        return False
    if not ctx.store.get(User, _checked_name(name)):
        _create(ctx, name, ADMIN)
    return True


@use_case("keys.revoke", "DELETE /users/{name}/keys/{key_id}")
def revoke_key(ctx: Context, name: str, key_id: str) -> None:
    """An owner may revoke their own."""

    def attempt() -> User:
        user = _find(ctx, name, "keys.revoke")
        if key_id not in user.keys:
            raise Denied(404, "not_found", f"{user.name} has no key of that id. See `gpufleet user list`.")
        return ctx.store.save(replace(user, keys={id_: key for id_, key in user.keys.items() if id_ != key_id}))

    ctx.audit("key.revoke", retrying(attempt).name, key=key_id)


@use_case("links.create", "POST /sign-in-links", status=201, local=("user",))
def create_link(ctx: Context, user: str | None = None) -> Link:
    """`path` signs a browser in as the caller, once and within `seconds`."""
    name, key_id = ctx.principal.name, ctx.principal.key_id
    if not key_id:  # A kubeconfig is no user's. Its link hangs on the chosen user's newest key.
        chosen = _find(ctx, ctx.store.first_admin() if user is None else user, "links.create")
        if not chosen.keys:
            fix = f"Run `gpufleet user invite {chosen.name}` first."
            raise Denied(409, "no_key", f"{chosen.name} has no access key, and a session needs one. {fix}")
        name, key_id = chosen.name, max(chosen.keys, key=lambda id_: chosen.keys[id_]["created"])
    ticket = sessions.issue(ctx.store, ctx.principal, sessions.LINK, name, key_id)
    seconds = int(sessions.LIVES[sessions.LINK].total_seconds())
    return Link(user=name, path=f"/sign-in?link={ticket.text}", seconds=seconds)


@use_case("users.manage")
def plan(ctx: Context, name: str, role: str | None, state: str, new_key: bool) -> dict[str, Callable[[], object]]:
    """The steps to a state, by their summaries. The one that makes a key returns its text."""
    name = _checked_name(name)
    user = ctx.store.get(User, name)
    steps: dict[str, Callable[[], object]] = {}
    if state == "absent":
        if user:
            _check_removable(ctx.store, user)
            for token_id in _unused_tokens(ctx, user):
                steps[f"revoke the registration token {token_id}"] = partial(tokens.revoke, ctx, token_id)
            steps[f"remove the user {name}"] = partial(remove, ctx, name)
        return steps
    if not user:
        steps[f"add the {role or OWNER} {name}"] = partial(_create, ctx, name, role or OWNER)
    elif role and role != user.role:
        _check_not_last_admin(ctx.store, user)
        steps[f"make {name} an {role}"] = partial(set_role, ctx, name, role)
    keys = user.keys if user else {}
    for key_id in keys if new_key or state == "disabled" else ():
        steps[f"revoke the key {key_id}"] = partial(revoke_key, ctx, name, key_id)
    if state == "present" and (new_key or not keys):
        steps[f"give {name} a key"] = lambda: add_key(ctx, name)["key"]
    return steps


@use_case("users.manage")
def set_role(ctx: Context, name: str, role: str) -> None:
    if _checked_role(role) != ADMIN:
        _check_not_last_admin(ctx.store, _find(ctx, name))
    user = retrying(lambda: ctx.store.save(replace(_find(ctx, name), role=role)))
    ctx.audit("user.role", user.name, role=role)


def _unused_tokens(ctx: Context, user: User) -> list[str]:
    return [token.name for token in ctx.store.list(Token) if token.belongs_to(user) and token.state == "active"]


def _find(ctx: Context, name: str, action: str = "users.manage") -> User:
    name = _checked_name(name)
    user = ctx.store.get(User, name) if ctx.scope(action) is ANY or ctx.principal.name == name else None
    if not user:
        raise Denied(404, "not_found", f"There is no user {name}. See `gpufleet user list`.")
    return user


def _create(ctx: Context, name: str, role: str) -> User:
    """The user has no key yet."""
    name = _checked_name(name)
    wanted = User(name=name, id=secrets.token_hex(16), role=_checked_role(role), created_by=str(ctx.principal))
    try:
        user = ctx.store.save(wanted)
    except Conflict:
        message = f"There is a user {name} already. Choose another name, or run `gpufleet user invite {name}`."
        raise Denied(409, "user_exists", message) from None
    ctx.audit("user.add", name, role=role)
    return user


def _store_key(ctx: Context, name: str, key_id: str, key_hash: str) -> User:
    def attempt() -> User:
        user = _find(ctx, name)
        if len(user.keys) >= MOST_KEYS:
            raise Denied(409, "too_many_keys", f"{user.name} has {MOST_KEYS} keys. Revoke one first.")
        return ctx.store.save(replace(user, keys={**user.keys, key_id: {"hash": key_hash, "created": timestamp()}}))

    user = retrying(attempt)
    ctx.audit("key.add", user.name, key=key_id)
    return user


def _check_not_last_admin(store: Store, user: User) -> None:
    if [other.name for other in store.list(User) if other.role == ADMIN] == [user.name]:
        raise Denied(409, "last_admin", f"{user.name} is the only admin. Add another first.")


def _check_removable(store: Store, user: User) -> None:
    """The nodes would be left with nobody to answer for them."""
    _check_not_last_admin(store, user)
    if owned := [registration.name for registration in store.list(Registration) if registration.belongs_to(user)]:
        fix = "Uninstall or delete those nodes first. To shut the user out at once, revoke their keys."
        raise Denied(409, "user_has_nodes", f"{user.name} owns {', '.join(owned)}. {fix}")


def _checked_name(typed: str) -> str:
    try:
        return credentials.user_name(typed)
    except FleetError as error:
        raise Denied(422, "bad_name", str(error)) from None


def _checked_role(role: str) -> str:
    if role not in (OWNER, ADMIN):
        raise Denied(422, "bad_role", f"There is no role {role[:80]!r}. Use owner or admin.")
    return role


def _info(user: User) -> UserInfo:
    keys = sorted((key["created"], id_) for id_, key in user.keys.items())
    listed = [Key(id=id_, created=created) for created, id_ in keys]
    return cast(UserInfo, {**user.pick("name", "role", "created", "created_by"), "keys": listed})
