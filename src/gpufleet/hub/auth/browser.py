"""Who is at the browser, and whether a form really came from one of our pages."""

import hmac
import threading
import time
from collections import OrderedDict
from typing import Annotated, Any, NamedTuple, cast
from urllib.parse import parse_qs

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.sessions import Ticket
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import digest
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.rights import ANY, Scope
from fastapi import Depends, Request, Response, WebSocket

from ..limits import remember
from .bearer import context, limited, source

# With this prefix, a browser takes the cookie only over HTTPS and only from this very host.
COOKIE = "__Host-gpufleet"
_MOST_FIELDS = 2000
# While the API server is away no session can be checked, and that is when an admin most wants the last numbers.
OUTAGE_SECONDS = 15 * 60


class Fields(NamedTuple):
    """What a form sent. A missing field is empty."""

    values: dict[str, list[str]]

    def one(self, name: str) -> str:
        return self.values.get(name, [""])[-1].strip()

    def confirm(self, name: str) -> None:
        if self.one("confirm").lower() != name.lower():
            raise Denied(422, "not_confirmed", f"That is not the name. Type {name} to delete it. Nothing was changed.")

    def all(self, name: str) -> list[str]:
        return [value.strip() for value in self.values.get(name, [])]


async def _fields(request: Request) -> Fields:
    if request.method != "POST":
        return Fields({})
    # The sign-in form has no session to tie a token to, so this is its only guard against forgery.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site not in ("same-origin", "none") if site else origin not in (None, f"https://{request.headers.get('host')}"):
        raise Denied(403, "cross_site", "This form was sent from another site. Nothing was changed.")
    try:
        text = (await request.body()).decode()
        return Fields(parse_qs(text, keep_blank_values=True, max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise Denied(422, "bad_request", "This form cannot be read. Load its page again.") from None


TheFields = Annotated[Fields, Depends(_fields)]


class RecentSessions:
    """Those that this process has lately found good. They may go on reading during an outage."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: OrderedDict[str, tuple[float, str]] = OrderedDict()

    def keep(self, ticket: Ticket, role: str) -> None:
        with self._lock:
            remember(self._seen, digest(ticket.text), (time.monotonic(), role))

    def forget(self, ticket: Ticket) -> None:
        with self._lock:
            self._seen.pop(digest(ticket.text), None)

    def role(self, ticket: Ticket) -> str:
        with self._lock:
            when, role = self._seen.get(digest(ticket.text), (0, ""))
        return role if time.monotonic() - when < OUTAGE_SECONDS else ""


def _visitor(request: Request, fields: TheFields) -> Context:
    # Before anything is read, so that a change during this request is not missed by the page that it makes.
    request.state.version = cache.version if (cache := request.app.state.cache) else 0
    if not (text := request.cookies.get(COOKIE)):
        raise Denied(401, "no_credential", "Sign in first.")
    ticket = sessions.parse(text, sessions.SESSION)
    recent: RecentSessions = request.app.state.recent_sessions
    try:
        caller = limited(request, f"session {ticket.key_id}", text, sessions.authenticate, ticket)
        recent.keep(ticket, caller.role)
    except Denied:
        recent.forget(ticket)
        raise
    except ApiError:
        if request.method != "GET" or not (role := recent.role(ticket)):
            raise
        caller = Principal(role, ticket.user, source(request))
    request.state.caller, request.state.ticket = caller, ticket
    if request.method == "POST" and not hmac.compare_digest(fields.one("csrf").encode(), form_token(ticket).encode()):
        raise Denied(403, "stale_form", "This form is not from your present session. Load its page again.")
    return context(request, caller)


PageContext = Annotated[Context, Depends(_visitor)]


def at_websocket(socket: WebSocket) -> Context:
    """A browser sends its cookie with another site's websocket too, and always says which site that is."""
    request = cast(Request, socket)
    if socket.headers.get("origin") != f"https://{socket.headers.get('host')}":
        raise Denied(403, "cross_site", "This connection was opened by another site.")
    if not (text := socket.cookies.get(COOKIE)):
        raise Denied(401, "no_credential", "Sign in first.")
    ticket = sessions.parse(text, sessions.SESSION)
    return context(request, limited(request, f"session {ticket.key_id}", text, sessions.authenticate, ticket))


def page_needs(action: str, scope: Scope = ANY) -> Any:
    """The dependency of pages that show more than their use cases return, such as what the cache holds."""

    async def check(ctx: PageContext) -> None:
        ctx.require(action, scope)

    return Depends(check)


def form_token(ticket: Ticket) -> str:
    return hmac.new(ticket.secret.encode(), b"form", "sha256").hexdigest()


def set_cookie(response: Response, name: str, value: str, seconds: int) -> None:
    """Lax, so that a link from a chat or a mail finds its reader signed in. No GET changes anything."""
    response.set_cookie(name, value, max_age=seconds, secure=True, httponly=True, samesite="lax")
