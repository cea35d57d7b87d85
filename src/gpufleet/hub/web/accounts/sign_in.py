"""Signing in, by access key or by one-time link, and out."""

import secrets
from contextlib import suppress
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import provider, sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.sessions import Ticket
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi import APIRouter, Request, Response

from ...auth import PageContext
from ...auth.bearer import by_key, context, limited, source
from ...auth.browser import COOKIE, TheFields, set_cookie
from ..failures import refused
from ..rendering import go, local, page

router = APIRouter()
_ONLY_HERE = (
    "This browser is signed out. The cluster does not answer, so a copy of its session would still work. "
    "If there may be one, revoke your key later."
)


@router.get("/")
async def home(request: Request, ctx: PageContext) -> Response:
    return go(request, _home(ctx))


@router.get("/sign-in")
def form(request: Request, link: str = "", next: str = "") -> Response:
    """A link is not used up here: chat programs fetch what they are sent, and its reader should see whose it is."""
    if not link:
        return form_page(request, next)
    try:
        ticket = sessions.parse(link, sessions.LINK)
    except Denied:
        return form_page(request, status=422, error="This link is cut short or mistyped. Copy all of it.")
    try:
        limited(request, f"link {ticket.key_id}", link, sessions.authenticate, ticket)
    except FleetError as error:
        return form_page(request, next, **refused(error))
    return page(request, "sign_in", link=ticket, visit=secrets.token_hex(20), next=local(next, ""))


@router.post("/sign-in")
def sign_in(request: Request, fields: TheFields) -> Response:
    def redeem(store: Store, link: Ticket, address: str) -> Ticket:
        return sessions.redeem(store, link, fields.one("visit"), address)

    store: Store = request.app.state.store
    try:
        if link := fields.one("link"):
            shown = sessions.parse(link, sessions.LINK)
            ticket = limited(request, f"link {shown.key_id}", link, redeem, shown)
        else:
            caller = by_key(request, fields.one("key"))
            ticket = sessions.issue(store, caller, sessions.SESSION, caller.name, caller.key_id)
        return enter(request, ticket, fields.one("next"))
    except FleetError as error:
        return form_page(request, fields.one("next"), **refused(error))


@router.post("/sign-out")
def sign_out(request: Request, fields: TheFields) -> Response:
    """It takes a form of any of our pages, also from an earlier session. The cookie goes whatever else fails."""
    note = "You are signed out."
    try:
        ticket = sessions.parse(text := request.cookies.get(COOKIE, ""), sessions.SESSION)
        request.app.state.recent_sessions.forget(ticket)
        limited(request, f"session {ticket.key_id}", text, sessions.spend, ticket).audit("session.end", ticket.user)
    except (Denied, ApiError) as error:
        note = note if isinstance(error, Denied) and error.code == "session_ended" else _ONLY_HERE
    response = go(request, "/sign-in", note)
    set_cookie(response, COOKIE, "", 0)
    return response


def form_page(request: Request, wanted: str = "", **failure: Any) -> Response:
    found = None
    with suppress(FleetError):
        found = provider.read(request.app.state.store.api)
    return page(request, "sign_in", link=None, next=local(wanted, ""), provider=found and found.title, **failure)


def enter(request: Request, session: Ticket, wanted: str) -> Response:
    ctx = context(request, sessions.authenticate(request.app.state.store, session, source(request)))
    response = go(request, local(wanted, _home(ctx)))
    set_cookie(response, COOKIE, session.text, int(sessions.LIVES[sessions.SESSION].total_seconds()))
    return response


def _home(ctx: Context) -> str:
    if ctx.may("capacity.read"):
        return "/capacity"
    return "/my-nodes" if ctx.may("tokens.manage") and not ctx.principal.pools else "/my-access"
