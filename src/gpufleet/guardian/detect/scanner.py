"""Which processes are worth examining. Examining all of them takes most of a second on a full machine.

A process that has had no CPU time since it was last examined cannot have opened anything.
"""

import time
from collections.abc import Callable, Iterable
from itertools import islice

from .processes import Proc, cpu_time

# The CPU time that one round may spend on processes it has not met, and on those that have run again.
NEW_BUDGET, OLD_BUDGET = 0.05, 0.0015
# How many sleeping processes one round looks in on.
SLEEPERS = 200
# New processes are found by their pids, which the kernel gives out in order. Listing /proc costs far more.
MOST_PROBES, ROUNDS_PER_LISTING = 2000, 30


class Scanner:
    def __init__(self, proc: Proc, examine: Callable[[int], None]) -> None:
        self._proc, self._examine = proc, examine
        # Both are queues, so that whatever a round leaves out comes first in the next.
        self._clocks: dict[int, int | None] = {}
        self._awake: dict[int, None] = {}
        self._last_pid: int | None = None
        self._rounds = 0

    def everyone(self, afresh: bool) -> None:
        """Examine all that have run, newest first. With `afresh`, the others too."""
        self._last_pid = self._proc.last_pid()
        before, self._clocks = {} if afresh else self._clocks, {}
        for pid in sorted(self._proc.pids(), reverse=True):
            clock = self._clocks[pid] = cpu_time(pid)
            if clock is None or clock != before.get(pid):
                self._examine(pid)

    def round(self, first: Iterable[int]) -> None:
        for pid in first:
            self._visit(pid)
        new = self._newcomers()
        self._clocks |= dict.fromkeys(new)
        for pid in list(islice(self._clocks, SLEEPERS)):
            known = self._clocks[pid] = self._clocks.pop(pid)
            if cpu_time(pid) != known or known is None:
                self._awake.setdefault(pid)
        old = list(self._awake)
        self._awake |= dict.fromkeys(new)
        for pids, budget in ((new, NEW_BUDGET), (old, OLD_BUDGET)):
            limit = time.thread_time() + budget
            for pid in pids:
                if self._visit(pid) and time.thread_time() > limit:
                    break

    def _visit(self, pid: int) -> bool:
        """Whether it had to be examined. One that has run is likely to run again, so it stays among the awake."""
        self._awake.pop(pid, None)
        known, clock = self._clocks.pop(pid, None), cpu_time(pid)
        if clock is not None:
            self._clocks[pid] = clock
            if clock == known:
                return False
            self._awake[pid] = None
        self._examine(pid)
        return True

    def _newcomers(self) -> list[int]:
        before, last = self._last_pid, self._proc.last_pid()
        self._last_pid, self._rounds = last, self._rounds + 1
        if (
            before is None
            or last is None
            or not 0 <= last - before <= MOST_PROBES
            or not self._rounds % ROUNDS_PER_LISTING
        ):
            return sorted(set(self._proc.pids()) - self._clocks.keys(), reverse=True)
        return [pid for pid in range(last, before, -1) if cpu_time(pid) is not None]
