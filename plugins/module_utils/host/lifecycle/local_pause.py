"""An owner's pause that the cluster has not heard of yet. A file's mere presence is the pause, so none is damaged."""

from contextlib import suppress

from ..engine.manifest import STATE_DIR
from ..engine.system import Host

# The first outlasts a reboot, and the second needs no disk.
MARKS = (f"{STATE_DIR}/paused", "/run/gpufleet-paused")


def stands(host: Host) -> bool:
    return any(map(host.exists, MARKS))


def place(host: Host, reason: str) -> bool:
    """Says whether it outlasts a reboot. An empty file takes no block of a full disk, so the reason may be lost."""
    for mark in MARKS:
        with suppress(OSError):
            host.path(mark).write_text(reason, "utf-8")
    return host.exists(MARKS[0])


def reason(host: Host) -> str:
    return next(filter(None, map(host.read, reversed(MARKS))), "")


def lift(host: Host) -> None:
    for mark in filter(host.exists, MARKS):
        host.path(mark).unlink(missing_ok=True)
