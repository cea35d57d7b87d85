"""Listening and copying bytes, for the server's port and the agent's balancer."""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from . import processes
from .log import FatalError

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

CHUNK = 65536


def listen(host: str, port: int, handler: Handler, context: ssl.SSLContext | None = None) -> None:
    """Bind now and serve in the background. An empty host means every address."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise FatalError(f"listen tcp {host}:{port}: bind: {os.strerror(error.errno or 0).lower()}") from error
    # Accepted sockets inherit this. Without it each small write waits for the peer's delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError):
                await handler(reader, writer)
        finally:
            writer.close()

    async def serve() -> None:
        server = await asyncio.start_server(handle, sock=listener, ssl=context)
        await server.serve_forever()

    processes.background(lambda: asyncio.run(serve()))


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy until either side ends, then close the receiving one."""
    try:
        with suppress(OSError):
            while chunk := await reader.read(CHUNK):
                writer.write(chunk)
                await writer.drain()
    finally:
        writer.close()
