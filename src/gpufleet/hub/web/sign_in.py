"""Signing in, by access key or by one-time link, and out."""

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Caller, Denied, Store
from fastapi import APIRouter, Request, Response

from ..callers import TheStore, by_key, limited, source
from .failures import refused
from .rendering import go, local, page
from .visitors import COOKIE, TheFields, TheVisitor, set_cookie

router = APIRouter()


@router.get("/")
async def home(request: Request, visitor: TheVisitor) -> Response:
    return go(request, _home(visitor))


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
def sign_in(request: Request, store: TheStore, fields: TheFields) -> Response:
    try:
        if link := fields.one("link"):
            caller, key_id = _by_link(request, store, link)
        else:
            caller, key_id = by_key(request, store, fields.one("key")), request.state.key_id
        ticket = sessions.issue(store, caller, sessions.SESSION, caller.name, key_id)
    except FleetError as error:
        return page(request, "sign_in", link=None, next=local(fields.one("next"), ""), **refused(error))
    response = go(request, local(fields.one("next"), _home(caller)))
    set_cookie(response, COOKIE, ticket.text, int(sessions.LIVES[sessions.SESSION].total_seconds()))
    return response


@router.post("/sign-out")
def sign_out(request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    sessions.spend(store, request.state.ticket)
    request.app.state.recent_sessions.forget(request.state.ticket)
    store.audit(visitor, "session.end", visitor.name)
    response = go(request, "/sign-in", "You are signed out.")
    set_cookie(response, COOKIE, "", 0)
    return response


def _by_link(request: Request, store: Store, text: str) -> tuple[Caller, str]:
    link = sessions.parse(text, sessions.LINK)
    user = limited(request, f"link {link.key_id}", text, lambda: sessions.spend(store, link))
    return Caller.of(user, source(request)), link.key_id


def _home(caller: Caller) -> str:
    return "/capacity" if caller.is_admin else "/my-nodes"
