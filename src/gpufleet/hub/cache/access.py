"""How routes get the cache. It says nothing of who may see it."""

from typing import Annotated

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from fastapi import Depends, Request

from .fleet import Cache


async def _cache(request: Request) -> Cache:
    cache: Cache | None = request.app.state.cache
    if cache is None:
        raise Denied(503, "cluster_unavailable", "The hub cannot use the Kubernetes API just now.")
    return cache


TheCache = Annotated[Cache, Depends(_cache)]
