"""Single sign-on: its settings, and the users that it makes. The hub's `auth/oidc.py` speaks to the provider."""

from __future__ import annotations

import re
import secrets
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NotRequired, TypedDict

from ...base.errors import Denied, FleetError
from ...base.values import as_text
from ...cluster.identity import provider, tls
from ...cluster.identity.provider import Group, Provider
from ...cluster.principal import MEMBER
from ...cluster.records import SignInBlock, User, timestamp
from ...cluster.store import retrying
from ...nodes.access import credentials
from ...nodes.access.credentials import Credential
from .. import pools
from ..core import Context, use_case
from ..outcome import Outcome, outcome
from . import users

BY_PROVIDER = "(provider)"
_NO_RIGHTS: dict[str, Any] = {"groups": [], "role": MEMBER, "pools": []}


class SingleSignOn(TypedDict):
    """`redirect_uris` are what the provider must know of the hub. The rest is there only while it is `enabled`."""

    enabled: bool
    redirect_uris: list[str]
    issuer: NotRequired[str]
    client_id: NotRequired[str]
    lifetime: NotRequired[str]
    groups: NotRequired[dict[str, Group]]


@use_case("users.manage", "GET /sso")
def show(ctx: Context) -> SingleSignOn:
    """The provider and its groups, without the client's secret."""
    hosts = [address.removesuffix(":443") for address in ctx.store.settings().addresses]
    shown = SingleSignOn(enabled=False, redirect_uris=[f"https://{host}{provider.CALLBACK}" for host in hosts])
    if not (found := provider.read(ctx.api)):
        return shown
    client: SingleSignOn = {**shown, "enabled": True, "issuer": found.issuer, "client_id": found.client_id}
    return {**client, "lifetime": found.lifetime, "groups": found.groups}


@use_case("users.manage")
def put(ctx: Context, settings: object, dry_run: bool = False) -> Outcome:
    """None turns it off. Users' roles and pools follow at once, by the groups that they had when they signed in."""
    ctx, wanted = ctx.rehearsing(dry_run), None if settings is None else provider.checked(settings)
    before, changes = provider.read(ctx.api), []
    if wanted and wanted != before:
        provider.probe(wanted)
        ctx.api.apply(wanted.to_object())
        changes.append(f"Let people sign in through {wanted.issuer}")
    elif before and not wanted:
        ctx.api.delete(tls.SECRETS, provider.NAME)
        changes.append("Turn single sign-on off")
    if changes:
        ctx.audit("sso.set", wanted.issuer if wanted else "off", groups=wanted.groups if wanted else {})
    follow = partial(_following, wanted)
    for user in ctx.store.list(User):
        if user.subject and (after := follow(user)) != user:
            users.update(ctx, user.name, follow)
            changes.append(f"Change the rights of {user.name}" if after.groups else f"Sign {user.name} out")
    named = {pool for group in wanted.groups.values() for pool in group["pools"]} if wanted else set()
    warnings = [
        f"There is no pool {name} now. Its group will be in whichever pool gets that name."
        for name in sorted(named - {pool["name"] for pool in pools.listing(ctx)})
    ]
    return outcome(changes, _state(before), _state(wanted), warnings)


@use_case("users.manage", "PUT /users/{name}/subject")
def link(ctx: Context, name: str, subject: str) -> users.UserInfo:
    """Say who a user is at the provider, adding them if need be. An empty `subject` makes them a local user again.

    Their keys are revoked, and their next sign-in sets their role and pools. This also lets a removed person in again.
    """
    if len(subject := as_text(subject, "The subject")) > 255:
        raise Denied(422, "bad_request", "A subject has at most 255 characters. Copy it from the refusal.")
    issuer = _required(ctx).issuer if subject else ""
    if subject:
        if (other := _known(ctx, issuer, subject)) and other.name != name.strip().lower():
            raise Denied(409, "subject_in_use", f"That subject is {other.name}'s. Unlink or remove that user first.")
        if not ctx.store.get(User, users.checked_name(name)):
            users.create(ctx, name, MEMBER)

    def edit(user: User) -> User:
        if (user.issuer, user.subject) == (issuer, subject):
            return user
        users.check_not_last_admin(ctx.store, user)
        return replace(user, issuer=issuer, subject=subject, email="", groups=[], keys={})

    user = users.update(ctx, name, edit)
    ctx.store.delete(SignInBlock(name=SignInBlock.name_for(issuer, subject)))
    ctx.audit("user.link", user.name, issuer=issuer, provider_subject=subject)
    return users.info(user)


def admit(ctx: Context, found: Provider, claims: Mapping[str, Any]) -> Credential:
    """A new key for the person whom the provider has vouched for. `ctx` is the hub's own."""
    subject, email, listed = claims["sub"], _text(claims.get("email")).lower(), claims.get(found.groups_claim)
    rights = found.rights(map(_text, listed if isinstance(listed, list) else [listed]))
    name = retrying(lambda: _known(ctx, found.issuer, subject) or _create(ctx, found, claims, email, rights)).name
    settings = ctx.store.settings()
    key = credentials.generate(credentials.KEY, settings.pin, settings.addresses, name)
    stored = {"hash": credentials.digest(key.secret), "created": timestamp(), "expires": timestamp(found.life)}

    def edit(user: User) -> User:
        if user.disabled or (user.issuer, user.subject) != (found.issuer, subject):
            raise Denied(403, "disabled", f"The user {name} is disabled. Ask an admin.")
        newest = sorted(user.live_keys.items(), key=lambda entry: entry[1]["created"])[1 - users.MOST_KEYS :]
        keys = {**dict(newest), key.id: {**stored, "by": BY_PROVIDER}} if rights["groups"] else {}
        return replace(user, **rights, email=email, keys=keys)

    if not users.update(ctx, name, edit).keys:
        raise _no_group(found)
    # A sign-in is no change, and goes to the journal alone.
    ctx.principal.audit("key.add", name, key=key.id, expires=stored["expires"])
    return key


def _known(ctx: Context, issuer: str, subject: str) -> User | None:
    return next((user for user in ctx.store.list(User) if (user.issuer, user.subject) == (issuer, subject)), None)


def _create(ctx: Context, found: Provider, claims: Mapping[str, Any], email: str, rights: dict[str, Any]) -> User:
    """People can often choose their name and address at the provider, so neither ever leads to an existing user."""
    subject, block = claims["sub"], SignInBlock.name_for(found.issuer, claims["sub"])
    if not rights["groups"]:
        raise _no_group(found)
    fix = f"An admin can let you in with `gpufleet sso link NAME SUBJECT`. Your subject is `{subject}`."
    if ctx.store.get(SignInBlock, block):
        raise Denied(403, "removed", f"An admin has removed you from this hub. {fix}")
    name = _name(claims.get(found.name_claim)) or _name(email) or f"user-{block[:8]}"
    for user in ctx.store.list(User):
        if (user.issuer, user.subject) == (found.issuer, subject):
            return user
        if user.name == name or (email and user.email == email):
            raise Denied(403, "name_taken", f"Another user of this hub has your name or email address. {fix}")
    new = User(name=name, id=secrets.token_hex(16), issuer=found.issuer, subject=subject, created_by=BY_PROVIDER)
    user = ctx.store.save(replace(new, **rights, email=email))
    ctx.audit("user.add", name, **rights)
    return user


def _following(wanted: Provider | None, user: User) -> User:
    """One who is linked, and has not signed in yet, stays as they are."""
    if not user.groups:
        return user
    rights = wanted.rights(user.groups) if wanted and wanted.issuer == user.issuer else _NO_RIGHTS
    return replace(user, **rights, keys=user.keys if rights["groups"] else {})


def _name(claim: object) -> str:
    plain = unicodedata.normalize("NFKD", _text(claim).partition("@")[0]).encode("ascii", "ignore").decode().lower()
    with suppress(FleetError):
        return credentials.user_name(re.sub(r"[^a-z0-9]{2,}|[^a-z0-9.]", "-", plain)[:63].strip(".-"))
    return ""


def _text(claim: object) -> str:
    return claim if isinstance(claim, str) and claim.isprintable() and len(claim) < 500 else ""


def _no_group(found: Provider) -> Denied:
    fix = f"Ask an admin, who should also check that the provider sends the claim `{found.groups_claim}`."
    return Denied(403, "no_group", f"You are in no group that may use this hub. {fix}")


def _required(ctx: Context) -> Provider:
    if not (found := provider.read(ctx.api)):
        raise Denied(409, "no_sso", "Single sign-on is off. Turn it on with `gpufleet sso set`.")
    return found


def _state(found: Provider | None) -> dict[str, Any] | None:
    return {key: value for key, value in asdict(found).items() if key != "client_secret"} if found else None
