"""Making and revoking the visitor's registration tokens."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens
from fastapi import APIRouter, Request, Response

from ...auth import PageContext
from ...auth.browser import TheFields
from ..failures import refused
from ..rendering import go, page

router = APIRouter()
_LIFETIMES = {"1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}


@router.get("/tokens/new")
def form(request: Request, ctx: PageContext) -> Response:
    return _form(request, tokens.DEFAULT_TTL, "")


@router.post("/tokens/new")
def create(request: Request, ctx: PageContext, fields: TheFields) -> Response:
    ttl, description = fields.one("ttl") or tokens.DEFAULT_TTL, fields.one("description")
    try:
        token = tokens.create(ctx, ttl=ttl, description=description, request=fields.one("request"))
    except FleetError as error:
        return _form(request, ttl, description, **refused(error))
    return page(request, "token_made", 201, token=token, text=token["token"])


@router.post("/tokens/{token_id}/revoke")
def revoke(token_id: str, request: Request, ctx: PageContext) -> Response:
    return go(request, "/my-nodes", f"Token {tokens.revoke(ctx, token_id)['id']} is revoked.")


def _form(request: Request, ttl: str, description: str, **failure: Any) -> Response:
    return page(request, "token_new", lifetimes=_LIFETIMES, ttl=ttl, description=description, **failure)
