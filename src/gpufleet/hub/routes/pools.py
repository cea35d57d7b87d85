"""Pools. The hub may not make namespaces or grant rights, so a change is an operation for the worker."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations as ops
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations.operation_kinds import (
    POOL_DELETE,
    POOL_SET,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from fastapi import APIRouter, Request
from pydantic import BaseModel

from ..auth.bearer import TheAdmin, TheStore
from .shapes import Asked

router = APIRouter(tags=["pools"])


class Pool(BaseModel):
    name: str
    state: str
    quota: dict[str, int]
    used: dict[str, int]
    open: list[str]
    limits: dict[str, str]
    ceilings: dict[str, str]


class PoolChange(Asked):
    quota: dict[str, int]
    open: list[str] | None = None
    limits: dict[str, str | int] | None = None


@router.get("/pools", response_model=list[Pool])
def list_pools(store: TheStore, caller: TheAdmin) -> Any:
    return pools.listing(store, caller)


@router.put("/pools/{name}", status_code=202, response_model=dict[str, Any])
def set_pool(name: str, body: PoolChange, request: Request, caller: TheAdmin) -> Any:
    """The answer is an operation. A GPU type that `quota` leaves out is zero. `open` and `limits` stay as they are
    unless they are given.
    """
    return _submit(request, caller, POOL_SET, name, body.model_dump())


@router.delete("/pools/{name}", status_code=202, response_model=dict[str, Any])
def delete_pool(name: str, request: Request, caller: TheAdmin, allow_busy: bool = False) -> Any:
    """The answer is an operation. Without `allow_busy` it fails if the pool holds pods, VMs or volumes."""
    return _submit(request, caller, POOL_DELETE, name, {"allow_busy": allow_busy})


def _submit(request: Request, caller: Principal, kind: str, name: str, parameters: dict[str, Any]) -> ops.Operation:
    pools.find(request.app.state.store, name)
    try:
        return ops.submit(request.app.state.rest, kind, name, parameters, str(caller))
    except ops.Busy as error:
        raise Denied(409, "busy", str(error)) from None
