"""The kernel's word that a device node was opened or closed: fanotify, which names the process, or else inotify."""

import ctypes
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

# Both interfaces give these bits the same values.
OPEN, CLOSE, OVERFLOW = 0x20, 0x18, 0x4000
# Without FAN_REPORT_FID, fanotify says nothing about a character device.
FAN_CLOEXEC, FAN_NONBLOCK, FAN_REPORT_FID, FAN_MARK_ADD, FAN_MARK_REMOVE = 0x1, 0x2, 0x200, 0x1, 0x2
AT_FDCWD, AT_SYMLINK_FOLLOW, MAX_HANDLE_BYTES = -100, 0x400, 128
_FANOTIFY_EVENT = struct.Struct("=IBxHQii")
_BEFORE_HANDLE = 12  # The record's header, and the file system's id.
_INOTIFY_EVENT = struct.Struct("=iIII")

_libc = ctypes.CDLL(None, use_errno=True)


class Event(NamedTuple):
    opened: bool
    pid: int = 0
    """0 if the kernel did not say who, or has dropped events."""
    minor: int | None = None


class Fanotify:
    name = "fanotify"

    def __init__(self, nodes: Mapping[int, Path]) -> None:
        self.descriptor = _checked(_libc.fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_FID, os.O_RDONLY))
        try:
            self._minors = {_handle(path): minor for minor, path in nodes.items()}
            self._paths, self._closes = [bytes(path) for path in nodes.values()], True
            for path in self._paths:
                _checked(self._mark(FAN_MARK_ADD, OPEN | CLOSE, path))
        except OSError:
            os.close(self.descriptor)
            raise

    def hear_closes(self, wanted: bool) -> None:
        """Opens are heard regardless. A failure means that the node has gone, and a new one gets new marks."""
        if wanted != self._closes:
            self._closes = wanted
            for path in self._paths:
                self._mark(FAN_MARK_ADD if wanted else FAN_MARK_REMOVE, CLOSE, path)

    def _mark(self, how: int, mask: int, path: bytes) -> int:
        return int(_libc.fanotify_mark(self.descriptor, how, ctypes.c_uint64(mask), AT_FDCWD, path))

    def parse(self, data: bytes) -> Iterator[Event]:
        at = 0
        while at < len(data):
            length, _, head, mask, _, pid = _FANOTIFY_EVENT.unpack_from(data, at)
            record = data[at + head + _BEFORE_HANDLE : at + length]
            minor = None if mask & OVERFLOW else self._minors.get(_trimmed(record))
            yield Event(True) if minor is None else Event(bool(mask & OPEN), pid, minor)
            at += length


class Inotify:
    name = "inotify"

    def __init__(self, nodes: Mapping[int, Path]) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        try:
            for path in nodes.values():
                _checked(_libc.inotify_add_watch(self.descriptor, bytes(path), OPEN | CLOSE))
        except OSError:
            os.close(self.descriptor)
            raise

    def parse(self, data: bytes) -> Iterator[Event]:
        for _, mask, _, _ in _INOTIFY_EVENT.iter_unpack(data):  # Events about a file itself carry no name.
            yield Event(bool(mask & (OPEN | OVERFLOW)))


Source = Fanotify | Inotify


def listen(nodes: Mapping[int, Path]) -> Source:
    """Raises OSError if neither can be had."""
    try:
        return Fanotify(nodes)
    except OSError:
        return Inotify(nodes)


def _handle(path: Path) -> bytes:
    handle = ctypes.create_string_buffer(struct.pack("=I", MAX_HANDLE_BYTES), 8 + MAX_HANDLE_BYTES)
    _checked(_libc.name_to_handle_at(AT_FDCWD, bytes(path), handle, ctypes.byref(ctypes.c_int()), AT_SYMLINK_FOLLOW))
    return _trimmed(handle.raw)


def _trimmed(handle: bytes) -> bytes:
    """The bytes of a `struct file_handle` that name the file. Its length and its type come first."""
    return handle[8 : 8 + struct.unpack_from("=I", handle)[0]]


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
