"""One-time links that sign a browser in."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import ADMIN, OWNER
from fastapi import APIRouter, Request
from pydantic import BaseModel

from ..callers import TheCaller, TheStore

router = APIRouter(tags=["users"])


class Link(BaseModel):
    user: str
    path: str
    seconds: int


@router.post("/sign-in-links", status_code=201, response_model=Link)
def create_link(request: Request, store: TheStore, caller: TheCaller) -> Any:
    """`path` signs a browser in as the caller, once and within `seconds`."""
    caller.require(ADMIN, OWNER)
    return sessions.describe_link(sessions.issue(store, caller, sessions.LINK, caller.name, request.state.key_id))
