"""Long operations. The hub stores the request, and the worker carries it out."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations as ops
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations.operation_kinds import (
    CONFIGURE,
    REPROVISION,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.holds import NoSuchNode
from fastapi import APIRouter, Request

from ..auth.bearer import TheAdmin
from .shapes import Asked

router = APIRouter(tags=["operations"])
Answer = dict[str, Any]


class Reprovision(Asked):
    timeout: int | None = None
    allow_reboot: bool = False
    stop_vms: bool = False


class Configure(Asked):
    mig: str | None = None
    time_slicing: str | None = None


@router.get("/operations", response_model=list[Answer])
def list_operations(request: Request, _: TheAdmin, node: str | None = None, pool: str | None = None) -> Any:
    """Newest first, each with its log."""
    return ops.listing(request.app.state.rest, node, pool)


@router.get("/operations/{id}", response_model=Answer)
def read_operation(id: str, request: Request, _: TheAdmin) -> Any:
    """An operation's state and log."""
    if found := ops.get(request.app.state.rest, id):
        return found
    raise Denied(404, "not_found", f"There is no operation {id[:80]!r}. See `gpufleet operation list`.")


@router.post("/nodes/{name}/reprovision", response_model=Answer, status_code=202)
def reprovision(
    name: str, request: Request, caller: TheAdmin, body: Reprovision | None = None, dry_run: bool = False
) -> Any:
    """Drain the node and bring it back to its recorded settings. `timeout` is the drain's, in seconds."""
    return _submit(request, caller, REPROVISION, name, body or Reprovision(), dry_run)


@router.post("/nodes/{name}/configure", response_model=Answer, status_code=202)
def configure(name: str, request: Request, caller: TheAdmin, body: Configure, dry_run: bool = False) -> Any:
    """Choose the node's MIG and time-slicing configurations. An empty name goes back to the fleet's default."""
    return _submit(request, caller, CONFIGURE, name, body, dry_run)


def _submit(request: Request, caller: Principal, kind: str, name: str, body: Asked, dry_run: bool) -> Any:
    api = request.app.state.rest
    try:
        if dry_run:
            return {"kind": kind, "subject": name, "parameters": ops.check(api, kind, name, body.model_dump())}
        return ops.submit(api, kind, name, body.model_dump(), str(caller))
    except NoSuchNode as error:
        raise Denied(404, "not_found", str(error)) from None
    except ops.Busy as error:
        raise Denied(409, "busy", str(error)) from None
