"""Long operations: starting one, and its live log."""

from collections.abc import Mapping

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations
from fastapi import APIRouter, Request, Response

from .rendering import go, page

router = APIRouter()


def start(request: Request, kind: str, subject: str, parameters: Mapping[str, object]) -> Response:
    operation = long_operations.submit(request.app.state.rest, kind, subject, parameters, str(request.state.caller))
    return go(request, f"/operations/{operation['id']}")


@router.get("/operations/{operation_id}")
def follow(operation_id: str, request: Request) -> Response:
    if not (operation := long_operations.get(request.app.state.rest, operation_id)):
        raise Denied(404, "not_found", "There is no such operation. Only the latest few are kept.")
    return page(request, "operation", operation=operation)
