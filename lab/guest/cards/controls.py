"""The files of the PCI tree that act when they are written. The tree links to them, and FUSE serves them."""

from __future__ import annotations

import errno
import stat
from typing import Any

from lab.guest.cards.bus import Bus
from lab.guest.cards.machine import Machine
from lab.guest.cards.tree import CONTROLS

MODES = {"driver_override": 0o644, "bind": 0o200, "unbind": 0o200, "drivers_probe": 0o200}
PAGE = 4096


class Controls:
    use_ns = True

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def __call__(self, operation: str, *arguments: Any) -> Any:
        return getattr(self, operation)(*arguments)

    def getattr(self, path: str, _: int | None = None) -> dict[str, int]:
        mode = MODES.get(path.rpartition("/")[2])
        return {"st_mode": stat.S_IFREG | mode if mode else stat.S_IFDIR | 0o755, "st_nlink": 1, "st_size": PAGE}

    def readdir(self, *_: object) -> list[str]:
        return [".", ".."]

    def truncate(self, *_: object) -> int:
        return 0

    def read(self, path: str, size: int, offset: int, _: int) -> bytes:
        return self._bus.show(path[1:]).encode()[offset : offset + size]

    def write(self, path: str, data: bytes, *_: int) -> int:
        if len(data) >= PAGE - 1:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._bus.store(path[1:], data.decode(errors="replace"))
        return len(data)


def serve(machine: Machine) -> None:
    """Mount them, end this process, and go on in the background."""
    from fusepy import FUSE

    folder = machine.memory / CONTROLS
    folder.mkdir(exist_ok=True)
    options = {"direct_io": True, "allow_other": True, "default_permissions": True, "fsname": "lab-pci"}
    FUSE(Controls(Bus(machine)), str(folder), **options)
