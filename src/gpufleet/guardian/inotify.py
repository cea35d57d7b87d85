"""Noticing that a file has changed, and sleeping until the entries of some folders do."""

import ctypes
import os
import select
from contextlib import suppress
from pathlib import Path

IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x8, 0x40, 0x80, 0x100, 0x200
# For a folder that cannot be watched: it does not exist yet, or the kernel's limit on watches is reached.
POLL_SECONDS = 0.1

_libc = ctypes.CDLL(None)


class FolderWatch:
    def __init__(self, *folders: Path, poll: float = POLL_SECONDS) -> None:
        self._folders, self._poll = folders, poll
        self._events: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._sources = [source for source in (self._events, self._wakeup) if source >= 0]
        self._watches: list[int] = []

    def wait(self, seconds: float) -> None:
        """May return early for no reason."""
        mask = IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO
        before = self._watches
        self._watches = [_libc.inotify_add_watch(self._events, bytes(folder), mask) for folder in self._folders]
        if self._watches != before:
            return  # A watch is new, so it has missed whatever happened since the caller looked.
        if min(self._watches) < 0:
            seconds = min(seconds, self._poll)
        for source in select.select(self._sources, [], [], seconds)[0]:
            with suppress(BlockingIOError):
                os.read(source, 65536)

    def interrupt(self) -> None:
        os.eventfd_write(self._wakeup, 1)

    def close(self) -> None:
        for source in self._sources:
            os.close(source)


def stamp(path: Path) -> tuple[int, int, int] | None:
    """More than the inode's number, which a new file often gets from the one that it replaces."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
