"""Users, their access keys, and the links that sign a browser in."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Literal, NotRequired, TypedDict, cast

from ...base.errors import Denied, FleetError
from ...base.values import as_words
from ...cluster.identity import accounts, sessions
from ...cluster.pools.pool import checked_name as pool_name
from ...cluster.principal import ADMIN, MEMBER, OWNER, USER_ROLES, with_article
from ...cluster.records import Registration, SignInBlock, Token, User, timestamp
from ...cluster.store import Store, retrying
from ...kube.errors import Conflict
from ...nodes.access import credentials
from .. import tokens
from ..core import Context, use_case
from ..pools import find as find_pool
from ..rights import ANY, RIGHTS

MOST_KEYS = 20
DEFAULT_TTL, LONGEST = "365d", timedelta(days=730)
Role = Literal["admin", "owner", "node", "viewer", "member"]


class Identity(TypedDict):
    name: str
    role: Role


class Key(TypedDict):
    """A key of release 0.1 has no end."""

    id: str
    created: str
    expires: NotRequired[str]


class UserInfo(Identity):
    created: str
    created_by: str
    pools: list[str]
    disabled: bool
    subject: str
    """Who they are at the provider of single sign-on. Empty for a local user."""
    email: str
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
    """Every user, with their pools and the keys that still work."""
    return [info(user) for user in ctx.store.list(User)]


@use_case("users.manage", "POST /users", status=201)
def add(ctx: Context, name: str, role: str = "", pools: list[str] | None = None, ttl: str = DEFAULT_TTL) -> UserWithKey:
    """The answer holds the user's first key, which is never shown again. Without a role, a user with pools is a member,
    and any other an owner.
    """
    _lifetime(ttl)
    return add_key(ctx, create(ctx, name, role, pools).name, ttl)


@use_case("users.manage", "PATCH /users/{name}")
def change(
    ctx: Context, name: str, role: str | None = None, pools: list[str] | None = None, disabled: bool | None = None
) -> UserInfo:
    """What is not given stays. `pools` is the whole list. Disabling a user revokes all their keys and unused tokens."""

    def edit(user: User) -> User:
        wanted = replace(
            user,
            role=user.role if role is None else _checked_role(role),
            pools=user.pools if pools is None else _checked_pools(ctx, pools, user.pools),
            disabled=user.disabled if disabled is None else disabled,
        )
        if (wanted.role, wanted.pools) != (user.role, user.pools):
            _check_local(user, "Their role and pools follow their groups, so change those.")
        if wanted.role != ADMIN or (wanted.disabled and not ctx.direct):
            check_not_last_admin(ctx.store, user)
        return replace(wanted, keys={}) if wanted.disabled else wanted

    return info(update(ctx, name, edit))


@use_case("users.manage", "DELETE /users/{name}")
def remove(ctx: Context, name: str, dry_run: bool = False) -> None:
    """Remove a user who owns no node, with their keys, sessions, kubectl and unused tokens. Their work goes on."""
    user = find(ctx, name)
    _check_removable(ctx.store, user)
    if dry_run:
        return
    for token_id in _unused_tokens(ctx, user):
        tokens.revoke(ctx, token_id)
    if user.subject:
        with suppress(Conflict):
            ctx.store.save(SignInBlock(name=SignInBlock.name_for(user.issuer, user.subject), user=user.name))
    ctx.store.delete(user)
    ctx.audit("user.remove", user.name)
    accounts.synchronise(ctx.store)


@use_case("users.manage", "POST /users/{name}/keys", status=201, local=("request",))
def add_key(ctx: Context, name: str, ttl: str = DEFAULT_TTL, request: str = "") -> UserWithKey:
    """The answer holds the new key, which is never shown again. A disabled user is let in again."""
    settings = ctx.store.settings()
    key = credentials.generate(credentials.KEY, settings.pin, settings.addresses, checked_name(name), request)
    if request and key.id in find(ctx, name).keys:
        raise credentials.made_already(key)
    return {**info(_store_key(ctx, name, key.id, credentials.digest(key.secret), ttl)), "key": key.text}


@use_case("users.manage")
def accept_admin_key(ctx: Context, name: str, key_id: str, key_hash: str) -> None:
    """Store the hash of a key that was made elsewhere, for an admin who is added if need be."""
    user = ctx.store.get(User, name) or create(ctx, name, ADMIN)
    if user.role != ADMIN:
        raise FleetError(f"The user {user.name} is no admin. Set hub_admin to another name.")
    _store_key(ctx, user.name, key_id, key_hash, DEFAULT_TTL)


@use_case("users.manage")
def expect_admin(ctx: Context, name: str) -> bool:
    """Have a rehearsal count on that admin. False if the cluster has no hub yet."""
    assert ctx.is_rehearsal
    try:
        ctx.store.settings()
    except Denied:
        return False
    if not ctx.store.get(User, checked_name(name)):
        create(ctx, name, ADMIN)
    return True


@use_case("users.manage")
def expect_owner(ctx: Context, name: str) -> None:
    """Add a declared user before their machine needs them. A bad name is left for the token to refuse."""
    with suppress(Denied):
        if not ctx.store.get(User, checked_name(name)):
            create(ctx, name, OWNER)


@use_case("keys.revoke", "DELETE /users/{name}/keys/{key_id}")
def revoke_key(ctx: Context, name: str, key_id: str, force: bool = False) -> None:
    """Its sessions and kubectl tokens end too. A user may revoke their own. The last key of any admin needs `force`."""

    def attempt() -> User:
        user = find(ctx, name, "keys.revoke")
        if key_id not in user.keys:
            raise Denied(404, "not_found", f"{user.name} has no key of that id. See `gpufleet user list`.")
        if not force and is_last_way_in(ctx.store, user, key_id):
            fix = f"Run `gpufleet user invite {user.name}` first, or pass --force."
            raise Denied(409, "last_admin_key", f"No admin could sign in without this key. {fix}")
        return ctx.store.save(_without_key(user, key_id))

    ctx.audit("key.revoke", retrying(attempt).name, key=key_id)
    accounts.synchronise(ctx.store)


@use_case("links.create", "POST /sign-in-links", status=201, local=("user",))
def create_link(ctx: Context, user: str | None = None) -> Link:
    """`path` signs a browser in as the caller, once and within `seconds`."""
    name, key_id = ctx.principal.name, ctx.principal.key_id
    if not key_id:  # A kubeconfig is no user's. Its link hangs on the chosen user's newest key.
        chosen = find(ctx, ctx.store.first_admin() if user is None else user, "links.create")
        if not chosen.live_keys:
            fix = f"Run `gpufleet user invite {chosen.name}` first."
            raise Denied(409, "no_key", f"{chosen.name} has no access key, and a session needs one. {fix}")
        name, key_id = chosen.name, max(chosen.live_keys, key=lambda id_: chosen.keys[id_]["created"])
    ticket = sessions.issue(ctx.store, ctx.principal, sessions.LINK, name, key_id)
    seconds = int(sessions.LIVES[sessions.LINK].total_seconds())
    return Link(user=name, path=f"/sign-in?link={ticket.text}", seconds=seconds)


@use_case("users.manage")
def plan(
    ctx: Context,
    name: str,
    role: str | None,
    state: str,
    new_key: bool | None,
    pools: list[str] | None = None,
    ttl: str = DEFAULT_TTL,
) -> dict[str, Callable[[], object]]:
    """The steps to a state, by their summaries. The one that makes a key returns its text.

    With a `new_key` of None, nobody is given a way in.
    """
    name = checked_name(name)
    user = ctx.store.get(User, name)
    steps: dict[str, Callable[[], object]] = {}
    if state == "absent":
        if user:
            _check_removable(ctx.store, user)
            for token_id in _unused_tokens(ctx, user):
                steps[f"revoke the registration token {token_id}"] = partial(tokens.revoke, ctx, token_id)
            steps[f"remove the user {name}"] = partial(remove, ctx, name)
        return steps
    _lifetime(ttl)
    pools = None if pools is None else _checked_pools(ctx, pools, user.pools if user else ())
    if not user:
        steps[f"add the {role or _usual_role(pools)} {name}"] = partial(create, ctx, name, role or "", pools)
    elif role and role != user.role:
        check_not_last_admin(ctx.store, user)
        steps[f"make {name} {with_article(role)}"] = partial(change, ctx, name, role)
    if user and pools not in (None, user.pools):
        steps[f"put {name} in {', '.join(pools or ['no pool'])}"] = partial(change, ctx, name, pools=pools)
    keys = user.live_keys if user else {}
    for key_id in keys if new_key or state == "disabled" else ():
        steps[f"revoke the key {key_id}"] = partial(revoke_key, ctx, name, key_id, force=True)
    if state == "disabled" and not (user and user.disabled):
        steps[f"disable {name}"] = partial(change, ctx, name, disabled=True)
    if new_key is None:
        return steps
    if state == "present" and user and user.subject:
        steps |= {f"enable {name}": partial(change, ctx, name, disabled=False)} if user.disabled else {}
    elif state == "present" and (new_key or not keys):
        steps[f"give {name} a key"] = lambda: add_key(ctx, name, ttl)["key"]
    return steps


def update(ctx: Context, name: str, edit: Callable[[User], User]) -> User:
    """Store a change of a user's rights, and end what they may no longer have."""

    def attempt() -> tuple[User, User]:
        before = find(ctx, name)
        after = edit(before)
        if after == before:
            return before, before
        former = sorted({*before.former_pools, *before.pools} - set(after.pools))
        was_admin = before.was_admin or before.role == ADMIN
        return before, ctx.store.save(replace(after, former_pools=former, was_admin=was_admin))

    before, after = retrying(attempt)
    changes = {
        key: value for key, value in after.pick("role", "pools", "disabled").items() if value != getattr(before, key)
    }
    if changes:
        ctx.audit("user.change", after.name, **changes)
    accounts.synchronise(ctx.store)
    if after.disabled or ("role" in changes and "tokens.manage" not in RIGHTS[after.role]):
        for token_id in _unused_tokens(ctx, after):
            tokens.revoke(ctx, token_id)
    return after


def find(ctx: Context, name: str, action: str = "users.manage") -> User:
    name = checked_name(name)
    user = ctx.store.get(User, name) if ctx.scope(action) is ANY or ctx.principal.name == name else None
    if not user:
        raise Denied(404, "not_found", f"There is no user {name}. See `gpufleet user list`.")
    return user


def info(user: User) -> UserInfo:
    keys = [
        {"id": id_, **{field: key[field] for field in ("created", "expires") if field in key}}
        for id_, key in sorted(user.live_keys.items(), key=lambda entry: (entry[1]["created"], entry[0]))
    ]
    return cast(
        UserInfo,
        {**user.pick("name", "role", "created", "created_by", "pools", "disabled", "subject", "email"), "keys": keys},
    )


def is_last_way_in(store: Store, user: User, key_id: str) -> bool:
    """Whether no admin could sign in without that key."""
    is_needed = user.role == ADMIN and user.can_sign_in and not _without_key(user, key_id).can_sign_in
    return is_needed and not any(other.can_sign_in for other in _other_admins(store, user))


def _without_key(user: User, key_id: str) -> User:
    return replace(user, keys={id_: key for id_, key in user.keys.items() if id_ != key_id})


def _unused_tokens(ctx: Context, user: User) -> list[str]:
    return [token.name for token in ctx.store.list(Token) if token.belongs_to(user) and token.state == "active"]


def create(ctx: Context, name: str, role: str, pools: Sequence[str] | None = None) -> User:
    """The user has no key yet."""
    name, pools = checked_name(name), _checked_pools(ctx, pools or [])
    role = _checked_role(role or _usual_role(pools))
    wanted = User(name=name, id=secrets.token_hex(16), role=role, pools=pools, created_by=str(ctx.principal))
    try:
        user = ctx.store.save(wanted)
    except Conflict:
        message = f"There is a user {name} already. Choose another name, or run `gpufleet user invite {name}`."
        raise Denied(409, "user_exists", message) from None
    ctx.audit("user.add", name, role=role, pools=pools)
    return user


def _store_key(ctx: Context, name: str, key_id: str, key_hash: str, ttl: str) -> User:
    key = {"hash": key_hash, "created": timestamp(), "expires": timestamp(_lifetime(ttl)), "by": ctx.principal.name}

    def attempt() -> User:
        user = find(ctx, name)
        _check_local(user, "They get a key each time they do, and need no invitation.")
        if len(user.live_keys) >= MOST_KEYS:
            raise Denied(409, "too_many_keys", f"{user.name} has {MOST_KEYS} keys. Revoke one first.")
        return ctx.store.save(replace(user, keys={**user.live_keys, key_id: key}, disabled=False))

    user = retrying(attempt)
    ctx.audit("key.add", user.name, key=key_id, expires=key["expires"])
    return user


def _check_local(user: User, advice: str) -> None:
    if user.subject:
        raise Denied(409, "single_sign_on", f"{user.name} signs in through the provider. {advice}")


def _other_admins(store: Store, user: User) -> list[User]:
    return [other for other in store.list(User) if other.role == ADMIN and other.name != user.name]


def check_not_last_admin(store: Store, user: User) -> None:
    """One who cannot sign in is no replacement for one who can."""
    if user.role == ADMIN and not any(each.can_sign_in or not user.can_sign_in for each in _other_admins(store, user)):
        raise Denied(409, "last_admin", f"{user.name} is the only admin who can sign in. Add another first.")


def _check_removable(store: Store, user: User) -> None:
    """The nodes would be left with nobody to answer for them."""
    check_not_last_admin(store, user)
    if owned := [registration.name for registration in store.list(Registration) if registration.belongs_to(user)]:
        fix = "Uninstall or delete those nodes first. To shut the user out at once, disable them."
        raise Denied(409, "user_has_nodes", f"{user.name} owns {', '.join(owned)}. {fix}")


def checked_name(typed: str) -> str:
    try:
        return credentials.user_name(typed)
    except FleetError as error:
        raise Denied(422, "bad_name", str(error)) from None


def _checked_role(role: str) -> str:
    if role not in USER_ROLES:
        raise Denied(422, "bad_role", f"There is no role {role[:80]!r}. Use one of {', '.join(USER_ROLES)}.")
    return role


def _usual_role(pools: Sequence[str] | None) -> str:
    return MEMBER if pools else OWNER


def _checked_pools(ctx: Context, typed: Sequence[str], present: Sequence[str] = ()) -> list[str]:
    """A name that no pool has is refused, or the user would be in whichever pool gets it later."""
    pools = sorted({pool_name(word) for word in as_words(typed, "A pool")})
    for name in pools:
        if name not in present:
            find_pool(ctx, name)
    return pools


def _lifetime(ttl: str) -> timedelta:
    return credentials.lifetime(ttl, "key", LONGEST)
