"""Signing in, by access key or by one-time link, and out."""

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi import APIRouter, Request, Response

from ..auth import PageContext
from ..auth.bearer import by_key, context, limited
from ..auth.browser import COOKIE, TheFields, set_cookie
from .failures import refused
from .rendering import go, local, page

router = APIRouter()


@router.get("/")
async def home(request: Request, ctx: PageContext) -> Response:
    return go(request, _home(ctx))


@router.get("/sign-in")
async def form(request: Request, link: str = "", next: str = "") -> Response:
    """A link is not used up here: chat programs fetch what they are sent, and its reader should see whose it is."""
    try:
        ticket = sessions.parse(link, sessions.LINK) if link else None
    except Denied:
        error = "This link is cut short or mistyped. Copy all of it."
        return page(request, "sign_in", 422, link=None, next="", error=error)
    return page(request, "sign_in", link=ticket, next=local(next, ""))


@router.post("/sign-in")
def sign_in(request: Request, fields: TheFields) -> Response:
    try:
        if link := fields.one("link"):
            shown = sessions.parse(link, sessions.LINK)
            caller = limited(request, f"link {shown.key_id}", link, sessions.spend, shown)
        else:
            caller = by_key(request, fields.one("key"))
        ctx = context(request, caller)
        ticket = sessions.issue(ctx.store, caller, sessions.SESSION, caller.name, caller.key_id)
    except FleetError as error:
        return page(request, "sign_in", link=None, next=local(fields.one("next"), ""), **refused(error))
    response = go(request, local(fields.one("next"), _home(ctx)))
    set_cookie(response, COOKIE, ticket.text, int(sessions.LIVES[sessions.SESSION].total_seconds()))
    return response


@router.post("/sign-out")
def sign_out(request: Request, ctx: PageContext) -> Response:
    sessions.spend(ctx.store, request.state.ticket)
    request.app.state.recent_sessions.forget(request.state.ticket)
    ctx.audit("session.end", ctx.principal.name)
    response = go(request, "/sign-in", "You are signed out.")
    set_cookie(response, COOKIE, "", 0)
    return response


def _home(ctx: Context) -> str:
    return "/capacity" if ctx.may("capacity.read") else "/my-nodes"
