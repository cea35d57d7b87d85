"""A run's events as plain words on stderr."""

from typing import Self

from ..api import Event, Output, TaskFinished, TaskStarted, TaskStatus
from .output import say

# Ansible's own steps, which mean nothing to the machine's owner. A local run always skips the reboot task.
_PLUMBING = frozenset(
    f"ansible.builtin.{name}"
    for name in ("include_role", "include_tasks", "include_vars", "reboot", "set_fact", "validate_argument_spec")
)
_OUTCOMES = {TaskStatus.SKIPPED: "not needed", TaskStatus.IGNORED: "ok", TaskStatus.FAILED: "stopped"}


class Progress:
    """A line for each task of a run on one machine. Details are left to the caller, which has the result."""

    def __init__(self, raw: bool, check: bool) -> None:
        self._raw = raw
        self._outcomes = {**_OUTCOMES, TaskStatus.CHANGED: "would change" if check else "changed"}
        self._line_open = False

    def __call__(self, event: Event) -> None:
        if self._raw:
            if isinstance(event, Output):
                say(event.text)
        elif isinstance(event, TaskStarted) and event.action not in _PLUMBING:
            self._end_line("")
            say(f"  {event.task} ... ", end="")
            self._line_open = True
        elif isinstance(event, TaskFinished):
            self._end_line(self._outcomes.get(event.status, event.status))
            for warning in event.warnings:
                say(f"    Warning: {warning.removeprefix(f'{event.host}: ')}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end_line("stopped")

    def _end_line(self, outcome: str) -> None:
        if self._line_open:
            self._line_open = False
            say(outcome)
