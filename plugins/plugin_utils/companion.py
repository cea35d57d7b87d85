"""A process on the controller that outlasts the task which starts it. Ansible has nothing that spans plays."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def start(work: Callable[[], object]) -> None:
    """It is out of reach of the run's Ctrl-C, and holds none of its pipes, for whose end a caller may wait."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            nothing = os.open(os.devnull, os.O_RDWR)
            # Not closed, since Python's objects would go on using numbers that came to mean something else.
            for descriptor in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
                if descriptor != nothing:
                    os.dup2(nothing, descriptor, inheritable=descriptor < 3)
            work()
    finally:
        os._exit(0)


def is_alive(pid: int) -> bool:
    """One that has ended counts as dead before its parent has noticed."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with suppress(OSError):  # Only Linux has it.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    return True
