"""Making and revoking the visitor's registration tokens."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import tokens
from fastapi import APIRouter, Request, Response

from ..callers import TheStore
from .failures import refused
from .rendering import go, page
from .visitors import TheFields, TheVisitor

router = APIRouter()
_LIFETIMES = {"1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}


@router.get("/tokens/new")
def form(request: Request, visitor: TheVisitor) -> Response:
    return _form(request, tokens.DEFAULT_TTL, "")


@router.post("/tokens/new")
def create(request: Request, store: TheStore, visitor: TheVisitor, fields: TheFields) -> Response:
    ttl, description = fields.one("ttl") or tokens.DEFAULT_TTL, fields.one("description")
    try:
        token, secret = tokens.create(store, visitor, ttl=ttl, description=description)
    except FleetError as error:
        return _form(request, ttl, description, **refused(error))
    return page(request, "token_made", 201, token=token, text=secret.text)


@router.post("/tokens/{token_id}/revoke")
def revoke(token_id: str, request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    return go(request, "/my-nodes", f"Token {tokens.revoke(store, visitor, token_id).name} is revoked.")


def _form(request: Request, ttl: str, description: str, **failure: Any) -> Response:
    return page(request, "token_new", lifetimes=_LIFETIMES, ttl=ttl, description=description, **failure)
