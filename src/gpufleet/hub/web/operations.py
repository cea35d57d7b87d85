"""A long operation's live log."""

from collections.abc import Mapping

from ansible_collections.gpufleet.core.plugins.module_utils.service import operations
from fastapi import APIRouter, Request, Response

from ..auth import PageContext
from .rendering import go, page

router = APIRouter()


def watch(request: Request, begun: Mapping[str, object]) -> Response:
    return go(request, f"/operations/{begun['id']}")


@router.get("/operations/{operation_id}")
def follow(operation_id: str, request: Request, ctx: PageContext) -> Response:
    return page(request, "operation", operation=operations.get(ctx, operation_id))
