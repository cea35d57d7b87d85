"""Registration tokens."""

from typing import Any, Literal

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import tokens
from fastapi import APIRouter
from pydantic import BaseModel

from ..callers import TheCaller, TheStore
from .shapes import Asked

router = APIRouter(tags=["tokens"])


class Token(BaseModel):
    id: str
    owner: str
    state: Literal["active", "used", "expired", "revoked"]
    node: str
    description: str
    created: str
    created_by: str
    expires: str


class TokenWithText(Token):
    token: str


class NewToken(Asked):
    owner: str = ""
    ttl: str = tokens.DEFAULT_TTL
    description: str = ""


@router.get("/tokens", response_model=list[Token])
def list_tokens(store: TheStore, caller: TheCaller) -> Any:
    """The registration tokens that the caller may see, without their texts."""
    return [token.public() for token in tokens.listing(store, caller)]


@router.post("/tokens", status_code=201, response_model=TokenWithText)
def create_token(store: TheStore, caller: TheCaller, body: NewToken | None = None) -> Any:
    """The answer holds the token's text, which is never shown again."""
    body = body or NewToken()
    token, secret = tokens.create(store, caller, body.owner, body.ttl, body.description)
    return {**token.public(), "token": secret.text}


@router.delete("/tokens/{token_id}", response_model=Token)
def revoke_token(token_id: str, store: TheStore, caller: TheCaller) -> Any:
    """A machine that has joined with it stays."""
    return tokens.revoke(store, caller, token_id).public()
