"""A run's events as plain words on stderr."""

from ..api import Event, Output, TaskFinished, TaskStarted
from .output import say

# Ansible's own steps, which mean nothing to the machine's owner.
_PLUMBING = frozenset(
    f"ansible.builtin.{name}"
    for name in ("include_role", "include_tasks", "include_vars", "meta", "set_fact", "validate_argument_spec")
)


class Progress:
    """For a run on one machine. Changes and failures are left to the caller, which has the result."""

    def __init__(self, raw: bool) -> None:
        self._raw = raw

    def __call__(self, event: Event) -> None:
        if self._raw:
            if isinstance(event, Output):
                say(event.text)
        elif isinstance(event, TaskStarted) and event.action not in _PLUMBING:
            say(f"  {event.task}")
        elif isinstance(event, TaskFinished):
            for warning in event.warnings:
                say(f"    Warning: {warning}")
