"""Signing in through the provider: for this browser, or for a key that `gpufleet login --sso` asks for."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import authenticators, provider, sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.provider import Provider
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import ADMIN, Principal
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import sso
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from ...auth import oidc
from ...auth.bearer import context, source
from ...auth.browser import set_cookie
from ..failures import refused
from ..rendering import HEADERS, local, page
from .sign_in import enter, form_page

router = APIRouter()
# In place of the page to go on to. No page's address looks like this.
_FOR_COMMAND = "command"


@router.get("/sso")
async def for_browser(request: Request, next: str = "") -> Response:
    return await _begin(request, local(next[:1000], ""))


@router.get("/sso/command")
async def for_command(request: Request) -> Response:
    return await _begin(request, _FOR_COMMAND)


@router.get(provider.CALLBACK)
async def callback(request: Request) -> Response:
    """The provider is awaited without a thread, so that a slow one holds nothing else up."""
    try:
        found = await run_in_threadpool(_provider, request)
        response = await run_in_threadpool(_admit, request, found, *await oidc.finish(request, found))
    except FleetError as error:
        response = await run_in_threadpool(form_page, request, **refused(error))
    set_cookie(response, oidc.COOKIE, "", 0)
    return response


async def _begin(request: Request, wanted: str) -> Response:
    try:
        response = await oidc.begin(request, await run_in_threadpool(_provider, request), wanted)
    except FleetError as error:
        return await run_in_threadpool(form_page, request, wanted, **refused(error))
    response.headers.update(HEADERS)
    return response


def _provider(request: Request) -> Provider:
    if not (found := provider.read(request.app.state.store.api)):
        raise Denied(404, "no_sso", "This hub has no single sign-on. Use your access key.")
    return found


def _admit(request: Request, found: Provider, claims: dict[str, Any], wanted: str) -> Response:
    ctx = context(request, Principal(ADMIN, sso.BY_PROVIDER, source(request)))
    key = sso.admit(ctx, found, claims)
    caller = authenticators.by_access_key(ctx.store, key, source(request))
    if wanted == _FOR_COMMAND:
        assert caller.user
        return page(request, "command_key", name=key.user, text=key.text, expires=caller.user.keys[key.id]["expires"])
    return enter(request, sessions.issue(ctx.store, caller, sessions.SESSION, key.user, key.id), wanted)
