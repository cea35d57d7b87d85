"""The web application."""

import logging
import threading
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import httpx2
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.api import ClusterError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import NotYourHold
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rest import Api, ApiRefused, ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Denied, Store
from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.hub_client import API
from ansible_collections.gpufleet.core.plugins.module_utils.values import BadSetting
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from gpufleet import __version__

from . import routes
from .callers import TheStore
from .limits import WINDOW_SECONDS, BodyLimit, Guesses
from .routes.shapes import Failure

log = logging.getLogger(__name__)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(WINDOW_SECONDS)}}


def create_app(store: Store, rest: Api | None = None) -> FastAPI:
    """`rest` serves the routes for holds and status, which share their code with the command line."""
    # FastAPI's documentation pages would load their scripts from another site.
    app = FastAPI(
        title="gpufleet hub", version=__version__, openapi_url=f"{API}/openapi.json", docs_url=None, redoc_url=None
    )
    app.state.store, app.state.guesses, app.state.joins_begun = store, Guesses(), threading.Event()
    app.state.rest = rest
    app.get("/healthz", tags=["health"])(health)
    for router in routes.API:
        app.include_router(router, prefix=API, responses={"4XX": {"model": Failure}, 503: {"model": Failure}})
    for router in routes.PAGES:
        app.include_router(router)
    for kind in (FleetError, httpx2.HTTPError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _failure)
    app.middleware("http")(_account)
    app.add_middleware(BodyLimit)
    return app


def health(store: TheStore) -> dict[str, str]:
    """Whether this process can read the cluster."""
    store.settings()
    return {"status": "ok", "version": __version__}


async def _account(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Log each known caller's attempt at a change, whichever route it took."""
    response = await call_next(request)
    response.headers.setdefault("Cache-Control", "no-store")
    if request.method not in ("GET", "HEAD") and (caller := getattr(request.state, "caller", None)):
        # A path that was not found may hold anything, such as a whole token in place of its id.
        path = request.url.path if response.status_code < 400 else getattr(request.scope.get("route"), "path", "")
        request.app.state.store.audit(caller, "request", f"{request.method} {path}", status=response.status_code)
    return response


async def _failure(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(error)
    return JSONResponse({"code": refusal.code, "message": str(refusal)}, refusal.status, _HEADERS.get(refusal.status))


def _as_refusal(error: Exception) -> Denied:
    match error:
        case Denied():
            return error
        case ClusterError() | ApiRefused() | ApiUnreachable() | httpx2.HTTPError():
            log.warning("%s", error)
            return Denied(503, "cluster_unavailable", "The hub cannot use the Kubernetes API just now.")
        case NotYourHold():
            return Denied(403, "forbidden", str(error))
        case BadSetting():
            return Denied(422, "bad_request", str(error))
        case FleetError():
            return Denied(409, "refused", str(error))
        case RequestValidationError():
            # Without the values, one of which may be a secret.
            faults = [f"{'.'.join(map(str, fault['loc']))[:80]}: {fault['msg']}" for fault in error.errors()[:5]]
            return Denied(422, "bad_request", f"The request is not valid ({'; '.join(faults)}).")
        case HTTPException():
            return Denied(error.status_code, HTTPStatus(error.status_code).name.lower(), f"{error.detail}.")
    return Denied(500, "internal", "The hub failed. Its operator finds the reason with `journalctl -u gpufleet-hub`.")
