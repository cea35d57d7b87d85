"""The web application."""

import threading
from collections.abc import Awaitable, Callable

import httpx2
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.keeper import Keeper
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import ADDRESSES_HEADER, API
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from gpufleet import __version__

from . import routes, web
from .cache import Cache
from .limits import WINDOW_SECONDS, BodyLimit, Guesses
from .refusals import as_refusal
from .routes.data import lanes

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(WINDOW_SECONDS)}}


class Health(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, str] = Field(init=False)
    status: str
    version: str


class Failure(BaseModel):
    code: str
    message: str


def create_app(api: KubeClient, cache: Cache | None = None, data: Keeper | None = None) -> FastAPI:
    # FastAPI's documentation pages would load their scripts from another site.
    app = FastAPI(
        title="gpufleet hub", version=__version__, openapi_url=f"{API}/openapi.json", docs_url=None, redoc_url=None
    )
    app.state.store, app.state.guesses, app.state.joins_begun = Store(api), Guesses(), threading.Event()
    app.state.cache, app.state.addresses = cache, []
    app.state.data, app.state.lanes = data, lanes()
    app.state.recent_sessions = web.RecentSessions()
    app.get("/healthz", tags=["health"])(health)
    for router in routes.API:
        app.include_router(router, prefix=API, responses={"4XX": {"model": Failure}, 503: {"model": Failure}})
    for router in routes.PAGES:
        app.include_router(router)
    app.include_router(web.router, include_in_schema=False)
    for kind in (FleetError, httpx2.HTTPError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _failure)
    app.middleware("http")(_account)
    app.add_middleware(BodyLimit)
    return app


def health(request: Request) -> Health:
    """Whether this process can read the cluster."""
    request.app.state.store.settings()
    return Health(status="ok", version=__version__)


async def _account(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Log each known caller's attempt at a change, whichever route it took, and wake the chores for a join."""
    response = await call_next(request)
    response.headers.setdefault("Cache-Control", "no-store")
    caller = getattr(request.state, "caller", None)
    if caller and request.app.state.addresses:
        response.headers[ADDRESSES_HEADER] = " ".join(request.app.state.addresses)
    if caller and request.method not in ("GET", "HEAD"):
        # A path that was not found may hold anything, such as a whole token in place of its id.
        path = request.url.path if response.status_code < 400 else getattr(request.scope.get("route"), "path", "")
        caller.audit("request", f"{request.method} {path}", status=response.status_code)
    if (request.url.path, response.status_code) == (f"{API}/registrations", 201):
        request.app.state.joins_begun.set()
    return response


async def _failure(request: Request, error: Exception) -> Response:
    refusal = as_refusal(error)
    if web.wants_page(request):
        return web.failure(request, refusal)
    return JSONResponse({"code": refusal.code, "message": str(refusal)}, refusal.status, _HEADERS.get(refusal.status))
