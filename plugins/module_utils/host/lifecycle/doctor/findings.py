"""How a check ends."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ....base.errors import FleetError, Problem

OK, WARNING, FAILED, UNKNOWN, NOT_NEEDED = "ok", "warning", "failed", "unknown", "not_needed"
REPAIR = "Run the site playbook, or on a lent machine `sudo gpufleet node install`."
T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    status: str
    summary: str
    problems: tuple[Problem, ...] = ()


class CannotCheck(FleetError):
    """What a check needs is not to be had, so it has found nothing out."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        self.problem = Problem(code, message, fix)
        super().__init__(str(self.problem))


class NotNeeded(Exception):
    """The machine has no such part, and is not meant to."""


def judge(fine: str, failures: Sequence[Problem] = (), warnings: Sequence[Problem] = ()) -> Finding:
    problems = (*failures, *warnings)
    return Finding(
        FAILED if failures else WARNING if warnings else OK, problems[0].message if problems else fine, problems
    )


def within(seconds: float, work: Callable[[], T]) -> T:
    """A sick driver, a dead mount or a name lookup can block a call for good. Its thread is then left behind."""
    ended: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            ended.put((work(),))
        except Exception as error:
            ended.put(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome = ended.get(timeout=seconds)
    except queue.Empty:
        fix = "Allow more with --timeout, and look for a hung driver or mount with `dmesg`."
        raise CannotCheck("timeout", f"It did not end within {seconds:g} seconds.", fix) from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
