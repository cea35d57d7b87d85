"""An owner's pause that the cluster has not heard of yet. A file's mere presence is the pause, so none is damaged."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ...base.waiting import take_lock
from ..engine.manifest import STATE_DIR
from ..engine.system import Host

# The first outlasts a reboot, and the second needs no disk.
MARKS = (f"{STATE_DIR}/paused", "/run/gpufleet-paused")
# More than a delivery's requests can take.
_LOCK_SECONDS = 60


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


@contextmanager
def locked(host: Host) -> Iterator[None]:
    """Or a pause that is on its way to the cluster could arrive after its owner's resume."""
    with ExitStack() as stack:
        for mark in MARKS:
            with suppress(OSError):
                take_lock(stack.enter_context(host.path(mark).open()).fileno(), _LOCK_SECONDS)
        yield


def lift(host: Host) -> None:
    for mark in filter(host.exists, MARKS):
        host.path(mark).unlink(missing_ok=True)
