"""Pages and redirects, with the headers that each of them carries."""

import re
import secrets
import textwrap
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

import jinja2
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import availability
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.rows import (
    describe_count,
    describe_instances,
    describe_reasons,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import author
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import audit_log
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ..auth.bearer import context
from ..auth.browser import form_token, set_cookie
from . import assets, pictures, wording

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Carries one sentence about what was just done to the page that follows.
_NOTE = "__Host-gpufleet-note"
# Our script sends this with each request that is not the visitor going to a page.
_IN_PLACE = "x-gpufleet-in-place"
# The menu: each path, its title, and the right that shows it.
_SECTIONS = (
    ("capacity", "Capacity", "capacity.read"),
    ("attention", "Attention", "monitoring.read"),
    ("reservations", "Reservations", "reservations.read"),
    ("pools", "Pools", "operations.read"),
    ("usage", "Usage", "usage.read"),
    ("people", "People", "users.manage"),
    ("audit", "Audit", "audit.read"),
    ("jobs", "Jobs", "jobs.read"),
    ("vms", "VMs", "vms.read"),
    ("my-nodes", "My nodes", "nodes.hold"),
    ("my-access", "My access", "account.use"),
)

_FOLDER = Path(__file__).with_name("templates")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([_FOLDER, *sorted(_FOLDER.glob("*/"))]),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"asset": assets.address, "edition": assets.edition, "sections": _SECTIONS}
_TEMPLATES.globals["unique"] = secrets.token_hex
_TEMPLATES.filters |= {
    "counted": wording.count,
    "hours": wording.hours,
    "relative": wording.relative,
    "product": wording.product,
    "sentence": wording.sentence,
    "message": wording.message,
    "usage": wording.usage,
    "operation_title": wording.operation_title,
    "pictures": pictures.pictures,
    "card_state": pictures.state_words,
    "reasons": describe_reasons,
    "cards": describe_count,
    "instances": describe_instances,
    "cause": availability.describe,
    "author": author,
    "details": audit_log.describe,
    "hold": holds.describe,
    "thousands": "{:,}".format,
}


def page(request: Request, template: str, /, status: int = 200, **values: Any) -> Response:
    ticket = getattr(request.state, "ticket", None)
    note = "" if _IN_PLACE in request.headers else unquote(request.cookies.get(_NOTE, ""))
    shared = {
        "visitor": context(request, request.state.caller) if ticket else None,
        "csrf": form_token(ticket) if ticket else "",
        "here": here(request),
        "version": getattr(request.state, "version", 0),
        "note": note,
        "error": "",
    }
    text = _TEMPLATES.get_template(f"{template}.html").render(shared | values)
    # JSON from a node can hold half of a surrogate pair.
    response = HTMLResponse(text.encode(errors="replace"), status, HEADERS)
    if note:
        set_cookie(response, _NOTE, "", 0)
    return response


def download(name: str, csv: str) -> Response:
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="gpufleet-{name}.csv"'}
    return Response(csv.encode(errors="replace"), media_type="text/csv", headers=headers)


def go(request: Request, address: str, note: str = "") -> Response:
    """A script cannot read where a redirect leads, so ours is told in a header."""
    if _IN_PLACE in request.headers:
        response = Response(status_code=204, headers={**HEADERS, "Location": address})
    else:
        response = RedirectResponse(address, 303, HEADERS)
    if note:
        set_cookie(response, _NOTE, quote(textwrap.shorten(note, 400), safe="", errors="replace"), 30)
    return response


def here(request: Request) -> str:
    return with_query(quote(request.url.path), **dict(request.query_params))


def with_query(path: str, /, **values: object) -> str:
    query = urlencode({name: value for name, value in values.items() if value})
    return f"{path}?{query}" if query else path


def local(address: str | None, otherwise: str = "/") -> str:
    """An address that a visitor brought along, if it stays on this hub."""
    return address if address and re.fullmatch(r"/(?!/)[\w/.?&=%+~:,@-]*", address, re.ASCII) else otherwise
