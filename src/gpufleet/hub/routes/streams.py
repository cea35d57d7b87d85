"""The websockets into jobs and VMs."""

from typing import Annotated, cast

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import jobs, vms
from fastapi import APIRouter, Query, Request, WebSocket

from ..auth.bearer import by_key, context
from ..relay import relay

router = APIRouter()


@router.websocket(jobs.execute.path)
async def execute(
    socket: WebSocket,
    pool: str,
    name: str,
    command: Annotated[list[str], Query()],
    stdin: bool = False,
    tty: bool = False,
) -> None:
    arguments = {"pool": pool, "name": name, "command": command, "stdin": stdin, "tty": tty}
    await relay(socket, _caller, jobs.execute, arguments)


@router.websocket(jobs.forward.path)
async def forward(socket: WebSocket, pool: str, name: str, port: int) -> None:
    await relay(socket, _caller, jobs.forward, {"pool": pool, "name": name, "port": port})


@router.websocket(vms.console.path)
async def vm_console(socket: WebSocket, pool: str, name: str) -> None:
    await relay(socket, _caller, vms.console, {"pool": pool, "name": name})


@router.websocket(vms.forward.path)
async def vm_forward(socket: WebSocket, pool: str, name: str, port: int) -> None:
    await relay(socket, _caller, vms.forward, {"pool": pool, "name": name, "port": port})


def _caller(socket: WebSocket) -> Context:
    """Only by a header, which no page of another site can make a browser send."""
    scheme, _, key = socket.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Denied(401, "no_credential", "This needs an access key. Run `gpufleet login`.")
    request = cast(Request, socket)
    return context(request, by_key(request, key))
