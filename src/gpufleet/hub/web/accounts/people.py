"""People: inviting users, changing them, removing them, and what they have changed."""

from functools import partial
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import ADMIN, MEMBER, OWNER, VIEWER
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import (
    audit_log,
    invitation,
    shared_credentials,
    users,
)
from fastapi import APIRouter, Request, Response

from ...auth import PageContext, TheFields
from ..failures import refused
from ..paging import Pager
from ..rendering import go, page, with_query

router = APIRouter()
_PAGE = 50
_ROLES = {
    MEMBER: "Member: uses their pools",
    OWNER: "Owner: also lends machines",
    VIEWER: "Viewer: also sees the fleet",
    ADMIN: "Admin: may do everything",
}
_LIFETIMES = {"7d": "7 days", "30d": "30 days", "180d": "Half a year", users.DEFAULT_TTL: "A year"}


@router.get("/people")
def listing(request: Request, ctx: PageContext, search: str = "", pool: str = "") -> Response:
    found = [
        user
        for user in users.listing(ctx)
        if pool in ("", *user["pools"])
        and all(
            word in " ".join([user["name"], user["email"], user["role"], *user["pools"]])
            for word in search.lower().split()
        )
    ]
    pager = Pager.of(request.query_params.get("page"), _PAGE, len(found))
    link, names = partial(with_query, "/people", search=search, pool=pool), _pools(ctx, [pool] if pool else [])
    return page(
        request, "people", people=pager.cut(found), pager=pager, link=link, search=search, pool=pool, pools=names
    )


@router.get("/audit")
def changes(request: Request, ctx: PageContext, search: str = "", before: str = "") -> Response:
    found = audit_log.listing(ctx, search, before, _PAGE + 1)
    older = with_query("/audit", search=search, before=found[_PAGE - 1]["id"]) if found[_PAGE:] else ""
    newest = with_query("/audit", search=search) if before else ""
    return page(request, "audit", entries=found[:_PAGE], search=search, older=older, newest=newest)


@router.get("/people/new")
def new_form(request: Request, ctx: PageContext, pool: str = "") -> Response:
    return _form(request, ctx, None, {"name": "", "role": MEMBER, "pools": [pool], "ttl": users.DEFAULT_TTL})


@router.post("/people/new")
def create(request: Request, ctx: PageContext, fields: TheFields) -> Response:
    ttl = fields.one("ttl") or users.DEFAULT_TTL
    draft: dict[str, Any] = {
        "name": fields.one("name"),
        "role": fields.one("role"),
        "pools": fields.all("pool"),
        "ttl": ttl,
    }
    try:
        return _invitation(request, users.add(ctx, **draft))
    except FleetError as error:
        return _form(request, ctx, None, draft, **refused(error))


@router.get("/people/{name}/edit")
def edit_form(name: str, request: Request, ctx: PageContext) -> Response:
    user = dict(users.info(users.find(ctx, name)))
    return _form(request, ctx, user, user)


@router.post("/people/{name}/edit")
def edit(name: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    """Only what the visitor has changed is set, so that another's change since the form was opened stays."""
    user = users.info(users.find(ctx, name))
    shown, draft = (
        {
            "role": fields.one(f"{was}role"),
            "pools": fields.all(f"{was}pool"),
            "disabled": bool(fields.one(f"{was}disabled")),
        }
        for was in ("was_", "")
    )
    changes: dict[str, Any] = {key: value for key, value in draft.items() if value != shown[key]}
    if "pools" in changes:
        before, after = set(fields.all("was_pool")), set(fields.all("pool"))
        changes["pools"] = sorted({*user["pools"], *(after - before)} - (before - after))
    try:
        saved = users.change(ctx, name, **changes)
    except FleetError as error:
        return _form(request, ctx, {**user, **shown}, draft, **refused(error))
    advice = (
        ""
        if saved["keys"] or saved["disabled"] or saved["subject"]
        else " They have no key: choose Keys for a new invitation."
    )
    # An admin may just have given this page up.
    return go(request, "/" if name == ctx.principal.name else "/people", f"{name} is saved.{advice}")


@router.get("/people/{name}/keys")
def keys(name: str, request: Request, ctx: PageContext) -> Response:
    return _keys(request, ctx, name)


@router.post("/people/{name}/keys")
def invite(name: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    try:
        return _invitation(
            request, users.add_key(ctx, name, fields.one("ttl") or users.DEFAULT_TTL, fields.one("request"))
        )
    except FleetError as error:
        return _keys(request, ctx, name, **refused(error))


@router.get("/people/{name}/remove")
def remove_form(name: str, request: Request, ctx: PageContext) -> Response:
    return _removal(request, ctx, name, [])


@router.post("/people/{name}/remove")
def remove(name: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    try:
        fields.confirm(name)
        users.remove(ctx, name)
    except FleetError as error:
        return _removal(request, ctx, name, fields.all("retire"), **refused(error))
    refusals = []
    for pool in fields.all("retire"):
        try:
            pools.submit_retire(ctx, pool)
        except FleetError:
            refusals.append(pool)
    if refusals:
        return go(
            request,
            "/pools",
            f"{name} is removed, but the kubeconfig of {', '.join(refusals)} is not retired. Try that again here.",
        )
    if fields.all("retire"):
        return go(request, "/pools", f"{name} is removed. Recent changes shows when each kubeconfig is retired.")
    return go(request, "/people", f"{name} is removed.")


def _form(
    request: Request, ctx: Context, user: dict[str, Any] | None, draft: dict[str, Any], **failure: Any
) -> Response:
    names = _pools(ctx, user["pools"] if user else [])
    return page(
        request, "person_form", user=user, draft=draft, roles=_ROLES, pools=names, lifetimes=_LIFETIMES, **failure
    )


def _keys(request: Request, ctx: Context, name: str, **failure: Any) -> Response:
    user = users.info(users.find(ctx, name))
    return page(request, "person_keys", user=user, lifetimes=_LIFETIMES, ttl=users.DEFAULT_TTL, **failure)


def _invitation(request: Request, user: users.UserWithKey) -> Response:
    return page(request, "person_invited", 201, user=user, text=invitation.text(user))


def _removal(request: Request, ctx: Context, name: str, retired: list[str], **failure: Any) -> Response:
    held, obstacle = shared_credentials.listing(ctx, name), ""
    try:
        users.remove(ctx, name, dry_run=True)
    except FleetError as error:
        obstacle, failure = refused(error)["error"], {**failure, "error": ""}
    return page(request, "person_remove", name=name, held=held, retired=retired, obstacle=obstacle, **failure)


def _pools(ctx: Context, also: list[str]) -> list[str]:
    return sorted({*also, *(pool["name"] for pool in pools.listing(ctx) if pool["state"] != "deleting")})
