"""Waiting for a condition, with a deadline."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LONGEST: ContextVar[float] = ContextVar("longest", default=float("inf"))


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """Shortens every wait in the block."""
    before = _LONGEST.set(seconds)
    try:
        yield
    finally:
        _LONGEST.reset(before)


def wait_until(condition: Callable[[], object], seconds: float, interval: float = 0.25) -> bool:
    deadline = time.monotonic() + min(seconds, _LONGEST.get())
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
    return True


def take_lock(descriptor: int, seconds: float = 0, interval: float = 0.25) -> bool:
    """Whether the file's exclusive lock was had in that time. It lasts until the descriptor is closed."""

    def taken() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    return wait_until(taken, seconds, interval)
