"""Refusals, as a browser gets them."""

from http import HTTPStatus
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import API
from ansible_collections.gpufleet.core.plugins.module_utils.service.outcome import Changed
from fastapi import Request, Response

from ..auth.browser import COOKIE, set_cookie
from ..refusals import as_refusal
from .rendering import go, here, page, with_query

_TITLES = {
    403: "Not allowed",
    404: "Not found",
    409: "Refused",
    422: "Not understood",
    503: "The cluster does not answer",
}


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.url.path.startswith(f"{API}/")


def failure(request: Request, refusal: Denied) -> Response:
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        wanted = here(request) if request.method == "GET" and request.url.path != "/" else ""
        ended = refusal.code != "no_credential"
        response = go(request, with_query("/sign-in", next=wanted), str(refusal) if ended else "")
        if ended:  # Each further try with it would count as a guess.
            set_cookie(response, COOKIE, "", 0)
        return response
    title = _TITLES.get(refusal.status) or HTTPStatus(refusal.status).phrase
    again = refusal.status == HTTPStatus.SERVICE_UNAVAILABLE and request.method == "GET"
    return page(request, "failure", refusal.status, title=title, message=str(refusal), again=again)


def refused(error: FleetError) -> dict[str, Any]:
    """What `page` needs to show a form again, with the reason above it. Whoever has now been told of another's change
    may save over it.
    """
    refusal = as_refusal(error)
    told = {"revision": error.revision} if isinstance(error, Changed) else {}
    return {"status": refusal.status, "error": str(refusal), **told}
