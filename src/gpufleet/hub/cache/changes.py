"""A counter that threads advance, and that threads and coroutines can wait for."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress


class Changes:
    def __init__(self) -> None:
        self.version = 0
        self._moved = threading.Condition()
        self._sleepers: set[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = set()

    def advance(self) -> None:
        with self._moved:
            self.version += 1
            sleepers, self._sleepers = self._sleepers, set()
            self._moved.notify_all()
        for loop, bell in sleepers:
            with suppress(RuntimeError):  # Its loop has closed.
                loop.call_soon_threadsafe(bell.set)

    def wait_for(self, condition: Callable[[], bool], timeout: float) -> bool:
        with self._moved:
            return self._moved.wait_for(condition, timeout)

    async def after(self, version: int, timeout: float) -> int:
        sleeper = (asyncio.get_running_loop(), asyncio.Event())
        with self._moved:
            if self.version != version:
                return self.version
            self._sleepers.add(sleeper)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(sleeper[1].wait(), timeout)
        finally:
            with self._moved:
                self._sleepers.discard(sleeper)
        return self.version
