"""A stream into a job or a VM, relayed between a member's websocket and the Kubernetes API's."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context, Streaming
from fastapi import WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse

from .refusals import as_refusal

T = TypeVar("T")
Caller = Callable[[WebSocket], Context]
MOST, MOST_OF_USER = 256, 64
# Whoever loses their key or their pool loses their streams too.
RECHECK_SECONDS = 20
_open: Counter[str] = Counter()


async def relay(socket: WebSocket, caller: Caller, way: Streaming[...], arguments: dict[str, Any]) -> None:
    user = None
    try:
        ctx = await anyio.to_thread.run_sync(caller, socket)
        if _open.total() >= MOST or _open[ctx.principal.name] >= MOST_OF_USER:
            raise Denied(429, "too_many_streams", "Too many connections into jobs and VMs are open. Close some.")
        _open[user := ctx.principal.name] += 1
        stream = await _aside(ctx.stream, way, arguments)
    except FleetError as error:
        refusal = Denied(502, "no_stream", str(error)) if user and isinstance(error, ApiError) else as_refusal(error)
        await socket.send_denial_response(JSONResponse({"code": refusal.code, "message": str(refusal)}, refusal.status))
    else:
        try:
            await socket.accept(way.protocol)
            await _until_one_ends(
                partial(_inward, socket, stream),
                partial(_outward, socket, stream),
                partial(_guard, socket, caller, arguments["pool"]),
            )
        finally:
            await _aside(stream.close)
    finally:
        if user:
            _open[user] -= 1


async def _inward(socket: WebSocket, stream: Stream) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if data := message.get("bytes"):
            await _aside(stream.write, data)


async def _outward(socket: WebSocket, stream: Stream) -> None:
    while message := await _aside(stream.read):
        await socket.send_bytes(message)
    await socket.close()


async def _guard(socket: WebSocket, caller: Caller, pool: str) -> None:
    """An outage of the API server ends the stream by itself."""
    while True:
        await anyio.sleep(RECHECK_SECONDS)
        with suppress(ApiError):
            if pool not in (await _aside(caller, socket)).principal.pools:
                return


async def _until_one_ends(*parts: Callable[[], Awaitable[None]]) -> None:
    async def run(part: Callable[[], Awaitable[None]]) -> None:
        with suppress(FleetError, WebSocketDisconnect, OSError, RuntimeError):
            await part()
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for part in parts:
            group.start_soon(run, part)


async def _aside(function: Callable[..., T], *arguments: Any) -> T:
    """Not in the threads of the other routes, which idle streams would use up."""
    return await anyio.to_thread.run_sync(
        function, *arguments, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
    )
