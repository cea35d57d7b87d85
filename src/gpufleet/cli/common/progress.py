"""A run's events as plain words on stderr."""

import threading
from collections.abc import Callable
from typing import Self

from ...api import Event, Output, Result, TaskFinished, TaskStarted, TaskStatus
from .output import say
from .prompts import on_interrupt

# Ansible's own steps, which mean nothing to the machine's owner. A local run always skips the reboot task.
_PLUMBING = frozenset(
    f"ansible.builtin.{name}"
    for name in ("include_role", "include_tasks", "include_vars", "reboot", "set_fact", "validate_argument_spec")
)
# The commands make their own inventory, and say themselves when a reboot is due.
_INVENTORY_TASK = "Check the inventory"
_REBOOT_WARNING = "A real run would stop here"
_OUTCOMES = {TaskStatus.SKIPPED: "not needed", TaskStatus.IGNORED: "ok", TaskStatus.FAILED: "stopped"}
_SECONDS_TO_SKIP = 1


class Progress:
    """A line for each task of a run on one machine. Details are left to the caller, which has the result.

    A line starts a moment after its task, so that the tasks which are for other kinds of machine get none.
    """

    def __init__(self, raw: bool, check: bool) -> None:
        self._raw = raw
        self._outcomes = {**_OUTCOMES, TaskStatus.CHANGED: "would change" if check else "changed"}
        self._lock = threading.RLock()
        self._waiting: TaskStarted | None = None
        self._line_open = False

    def __call__(self, event: Event) -> None:
        if self._raw:
            if isinstance(event, Output):
                say(event.text)
        elif isinstance(event, TaskStarted) and event.action not in _PLUMBING:
            self._end_line("")
            self._waiting = event
            if event.task != _INVENTORY_TASK:
                timer = threading.Timer(_SECONDS_TO_SKIP, self._open_line, [event])
                timer.daemon = True
                timer.start()
        elif isinstance(event, TaskFinished):
            unseen = event.status is TaskStatus.SKIPPED or event.task == _INVENTORY_TASK
            self._end_line(self._outcomes.get(event.status, event.status), unseen)
            for warning in (text.removeprefix(f"{event.host}: ") for text in event.warnings):
                if not warning.startswith(_REBOOT_WARNING):
                    say(f"    Warning: {warning}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end_line("stopped")

    def _open_line(self, task: TaskStarted) -> None:
        with self._lock:
            if task is self._waiting:
                self._waiting, self._line_open = None, True
                say(f"  {task.task} ... ", end="")

    def _end_line(self, outcome: str, unseen: bool = False) -> None:
        with self._lock:
            if self._waiting and not unseen:
                self._open_line(self._waiting)
            if self._line_open:
                say(outcome)
            self._waiting, self._line_open = None, False


def run_here(playbook: Callable[..., Result], check: bool, diff: bool, verbose: int, doing: str, again: str) -> Result:
    """Run a playbook on this machine, and show its progress. `again` says how to go on after an interruption."""
    say("Working out what would change." if check else doing)
    with on_interrupt("Nothing was changed." if check else again), Progress(verbose > 0, check) as progress:
        return playbook(check=check, diff=diff, verbosity=max(verbose - 1, 0), on_event=progress)
