"""What a run reports while it goes on."""

from dataclasses import dataclass
from enum import StrEnum


class TaskStatus(StrEnum):
    OK = "ok"
    CHANGED = "changed"
    SKIPPED = "skipped"
    FAILED = "failed"
    IGNORED = "ignored"
    UNREACHABLE = "unreachable"


@dataclass(frozen=True, kw_only=True)
class Event:
    """The base of all events. Later releases may add kinds, so pass over those that you do not know."""


@dataclass(frozen=True, kw_only=True)
class PlayStarted(Event):
    play: str


@dataclass(frozen=True, kw_only=True)
class TaskStarted(Event):
    """A host begins a task. `action` is the full name of the task's module."""

    host: str
    task: str
    action: str


@dataclass(frozen=True, kw_only=True)
class TaskFinished(Event):
    """A host ends a task. The playbook may still recover from a failure: the host's result has the last word."""

    host: str
    task: str
    action: str
    status: TaskStatus
    changes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Output(Event):
    """One or more lines as `ansible-playbook` prints them, without the last line break."""

    text: str
