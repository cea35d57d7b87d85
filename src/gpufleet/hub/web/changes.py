"""Tells an open page when to look again."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ..auth import PageContext
from ..cache.access import TheCache

router = APIRouter()


@router.get("/changes")
async def changes(
    ctx: PageContext, cache: TheCache, after: int, seconds: Annotated[int, Query(ge=0, le=60)]
) -> Response:
    """The answer is empty: the page then asks for itself, and so shows only what its visitor may see by then."""
    await cache.changed(after, seconds)
    return Response(status_code=204)
