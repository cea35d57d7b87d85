"""Ends a process together with all that it started."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class _Process:
    pid: int
    parent: int
    session: int


def end_tree(leader: int, grace: float = GRACE_SECONDS) -> None:
    """Ask the tree below a session leader to end, and kill what is left of it after `grace` seconds.

    Daemons that have left it on purpose stay, such as SSH's shared connections, which another run may be using.
    """
    sessions = {leader}
    # Stopped first, so that nothing can start a child between the look and the signal.
    stopped: set[int] = set()
    deadline = time.monotonic() + grace
    while (found := _members(sessions) - stopped) and time.monotonic() < deadline:
        _send(found, signal.SIGSTOP)
        stopped |= found
    _send(stopped, signal.SIGTERM)
    _send(stopped, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while (left := _members(sessions)) and time.monotonic() < deadline + GRACE_SECONDS:
        if time.monotonic() >= deadline:
            _send(left, signal.SIGKILL)
        time.sleep(0.05)


def _members(sessions: set[int]) -> set[int]:
    """The processes in `sessions`, which grows by the sessions of their children and so still finds them orphaned."""
    table = _living()
    while True:
        members = {process.pid for process in table if process.session in sessions}
        more = {process.session for process in table if process.parent in members} - sessions
        if not more:
            return members
        sessions |= more


def _living() -> list[_Process]:
    table = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, _group, session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z":
                table.append(_Process(int(entry.name), int(parent), int(session)))
    return table


def _send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
