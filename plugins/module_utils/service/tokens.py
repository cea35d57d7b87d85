"""Registration tokens."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, TypedDict, cast

from ..base.errors import Denied
from ..cluster.records import Registration, Token, User, timestamp
from ..cluster.registration import enrolment
from ..cluster.store import retrying
from ..nodes.access import credentials
from .core import Context, use_case
from .rights import ANY, OWN

DEFAULT_TTL = "24h"
PLAY_TTL = "30m"
LONGEST = timedelta(days=30)
# An owner's tokens that have not reached their end, so that one owner cannot fill the cluster's database.
MOST_CURRENT = 100
MOST_KEPT = 1000


class TokenInfo(TypedDict):
    id: str
    owner: str
    state: Literal["active", "used", "expired", "revoked"]
    node: str
    description: str
    created: str
    created_by: str
    expires: str


class TokenWithText(TokenInfo):
    token: str


@use_case("tokens.manage", "GET /tokens", local=("owner",))
def listing(ctx: Context, owner: str = "") -> list[TokenInfo]:
    """The registration tokens that the caller may see, without their texts."""
    user = ctx.store.get(User, owner)
    # A name that nobody has now still finds the tokens of those who had it.
    named = (token for token in _visible(ctx) if owner in ("", token.owner))
    return [_info(token) for token in named if not user or token.belongs_to(user)]


@use_case("tokens.manage", "POST /tokens", status=201, local=("grant", "dry_run", "request"))
def create(
    ctx: Context,
    owner: str = "",
    ttl: str = DEFAULT_TTL,
    description: str = "",
    grant: dict[str, Any] | None = None,
    dry_run: bool = False,
    request: str = "",
) -> TokenWithText:
    """The answer holds the token's text, which is never shown again. Only an admin names another `owner`."""
    principal = ctx.principal
    owner = owner.strip().lower() or (principal.name if principal.user else ctx.store.first_admin())
    if owner != principal.name or grant:
        ctx.require("tokens.manage", ANY)
    if not (user := (owner == principal.name and principal.user) or ctx.store.get(User, owner)):
        raise credentials.no_such_user(owner)
    description = "".join(" " if unicodedata.category(c) == "Zs" else c for c in description).strip()
    if len(description) > 200 or not description.isprintable():
        raise Denied(422, "bad_description", "A token's description is one line of at most 200 characters.")
    if ctx.scope("tokens.manage") is OWN:
        own = _visible(ctx)
        if len(own) >= MOST_KEPT or sum(token.state == "active" for token in own) >= MOST_CURRENT:
            raise Denied(409, "too_many_tokens", f"{owner} has too many tokens. Revoke some, or ask an admin.")
    settings = ctx.store.settings()
    secret = credentials.generate(credentials.TOKEN, settings.pin, settings.addresses, request=request)
    if request and ctx.store.get(Token, secret.id):
        raise credentials.made_already(secret)
    token = Token(
        name=secret.id,
        owner=owner,
        owner_id=user.identity,
        secret_hash=credentials.digest(secret.secret),
        expires=timestamp(credentials.lifetime(ttl, "token", LONGEST)),
        description=description,
        created_by=str(principal),
        grant=grant or {},
    )
    if not dry_run:
        token = ctx.store.save(token)
        ctx.audit("token.create", token.name, owner=token.owner, expires=token.expires)
    return {**_info(token), "token": secret.text}


@use_case("tokens.manage", "DELETE /tokens/{token_id}")
def revoke(ctx: Context, token_id: str) -> TokenInfo:
    """A machine that has joined with it stays, but can no longer repeat its install with it."""
    token_id = token_id.strip().lower()

    def attempt() -> Token:
        # What was given may be a whole token, which must not be repeated.
        token = ctx.store.get(Token, token_id) if re.fullmatch(r"[0-9a-f]{10}", token_id) else None
        if not token or not ctx.may("tokens.manage", token):
            raise Denied(404, "not_found", "There is no token of that id. See `gpufleet node token list`.")
        if not token.revoked:
            token = ctx.store.save(replace(token, revoked=True))
            ctx.audit("token.revoke", token.name)
        return token

    return _info(retrying(attempt))


@use_case("tokens.manage")
def stands(ctx: Context, token_id: str) -> bool:
    """Whether there is such a token that is not revoked. A used one may be either."""
    return any(token.name == token_id.strip().lower() and not token.revoked for token in _visible(ctx))


@use_case("tokens.manage")
def create_for_hosts(ctx: Context, hosts: Sequence[dict[str, Any]]) -> tuple[dict[str, str], dict[str, str]]:
    """By name, a short-lived token for each host of a play, and the reason for each that gets none."""
    for token_id in superseded(ctx, {host["name"] for host in hosts}):
        revoke(ctx, token_id)
    known, admin = {user.name: user for user in ctx.store.list(User)}, ctx.store.first_admin()
    owners = {each.name: each.owner for each in ctx.store.list(Registration) if each.belongs_to(known.get(each.owner))}
    made, errors = {}, {}
    for host in hosts:
        name = host["name"]
        grant = {key: host[key] for key in ("lent", "variables", "joined", "replace") if host.get(key) is not None}
        try:
            owner = host.get("owner") or owners.get(name, admin)
            made[name] = create(ctx, owner, PLAY_TTL, "By a playbook", {"node": name, **grant})["token"]
        except Denied as refusal:
            errors[name] = str(refusal)
    return made, errors


@use_case("tokens.manage")
def try_for_hosts(ctx: Context, hosts: Sequence[dict[str, Any]]) -> dict[str, str]:
    """By name, why a host would get no token, or could not register with it. Nothing is changed."""
    trial = ctx.rehearsing()
    made, errors = create_for_hosts(trial, hosts)
    for host in (host for host in hosts if host["name"] in made):
        token = trial.store.get(Token, credentials.parse_token(made[host["name"]]).id)
        assert token
        try:
            enrolment.foresee(trial.store, token, host["name"], bool(host.get("registered")))
        except Denied as refusal:
            errors[host["name"]] = str(refusal)
    return errors


@use_case("tokens.manage")
def superseded(ctx: Context, names: Collection[str]) -> list[str]:
    """The ids of the unused tokens that earlier plays have made for those nodes."""
    return [token.name for token in _visible(ctx) if token.state == "active" and token.grant.get("node") in names]


def _visible(ctx: Context) -> list[Token]:
    visible = (token for token in ctx.store.list(Token) if ctx.may("tokens.manage", token))
    return sorted(visible, key=lambda token: (token.created, token.name))


def _info(token: Token) -> TokenInfo:
    shown = token.pick("owner", "state", "node", "description", "created", "created_by", "expires")
    return cast(TokenInfo, {"id": token.name, **shown})
