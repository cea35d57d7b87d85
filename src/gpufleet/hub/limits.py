"""Limits on what a stranger can ask of the hub."""

import asyncio
import ipaddress
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import digest
from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

K = TypeVar("K")
T = TypeVar("T")
LARGEST_BODY = 64 * 1024
BODY_SECONDS = 20
LARGE_BODY_SECONDS = 240
WINDOW_SECONDS = 60
FAILURES_PER_CREDENTIAL = 10
FAILURES_PER_SOURCE = 20
_REMEMBERED = 20_000
# These routes use `read_large`, once they know the sender.
_READ_LATER = re.compile(r"/api/v1/(pools/[^/]+/data|data/[^/]+/[^/]+)/(sizes|blobs|read|collect|sweep)")


class Guesses:
    """Counts failed credentials, in this process.

    A source that keeps failing at one token, key or node has its further tries at that one refused unread. Its tries
    at others are still read, since valid callers may share its address; but then failures all get the same answer.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: OrderedDict[Hashable, tuple[float, int]] = OrderedDict()
        self._proven: OrderedDict[str, None] = OrderedDict()

    def attempt(self, address: str, target: str, credential: str, check: Callable[[], T]) -> T:
        source, fingerprint = _source(address), digest(credential)
        with self._lock:
            if fingerprint not in self._proven and self._count((source, target)) >= FAILURES_PER_CREDENTIAL:
                raise _too_many()
        try:
            found = check()
        except Denied as refusal:
            with self._lock:
                self._proven.pop(fingerprint, None)
                self._count((source, target), add=1)
                flooding = self._count(source, add=1) > FAILURES_PER_SOURCE
            raise _too_many() if flooding else refusal from None
        with self._lock:
            remember(self._proven, fingerprint, None)
        return found

    def _count(self, key: Hashable, add: int = 0) -> int:
        now = self._clock()
        since, count = self._failures.get(key, (now, 0))
        if now - since >= WINDOW_SECONDS:
            since, count = now, 0
        if add:
            remember(self._failures, key, (since, count + add))
        return count + add


class BodyLimit:
    """Reads each body before any route does, so that neither its size nor its pace is the sender's to choose."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _READ_LATER.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        try:
            waiting = [await _read(scope, receive, LARGEST_BODY, BODY_SECONDS)]
        except Denied as refusal:
            answer = {"code": refusal.code, "message": str(refusal)}
            return await JSONResponse(answer, refusal.status, {"Connection": "close"})(scope, receive, send)

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self._app(scope, replay, send)


async def read_large(request: Request, largest: int) -> bytes:
    """A slow line may take minutes, but may not fall silent."""

    async def receive() -> Message:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.receive()

    return bytes((await _read(request.scope, receive, largest, LARGE_BODY_SECONDS))["body"])


async def _read(scope: Scope, receive: Receive, largest: int, seconds: float) -> Message:
    too_large = Denied(413, "too_large", f"A request may hold at most {largest} bytes.")
    if int(Headers(scope=scope).get("content-length", 0)) > largest:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > largest:
                    raise too_large
                if not message.get("more_body"):
                    return {"type": "http.request", "body": bytes(body)}
    except TimeoutError:
        pass
    raise Denied(408, "too_slow", f"The request did not arrive within {seconds} seconds.")


def _source(address: str) -> str:
    """One subscriber has a whole IPv6 /64."""
    if ":" not in address:
        return address
    ip = ipaddress.IPv6Address(address)
    return str(ip.ipv4_mapped or ipaddress.IPv6Network((int(ip), 64), strict=False))


def remember(table: OrderedDict[K, T], key: K, value: T) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > _REMEMBERED:
        table.popitem(last=False)


def _too_many() -> Denied:
    return Denied(429, "rate_limited", "Too many wrong credentials came from this address. Wait a minute.")
