"""A GpuJob: a job's record in its pool's namespace."""

from __future__ import annotations

import time
from functools import cached_property
from typing import Any, NotRequired, TypedDict

from ...nodes.names import GROUP
from ..policy import Object, rule
from .options import Options
from .stored import TEXT, Stored

KIND, PLURAL = "GpuJob", "gpujobs"
# On an array's tasks: the array's name.
ARRAY_LABEL = f"{GROUP}/array"
WAITING, STARTING, RUNNING = "waiting", "starting", "running"
SUCCEEDED, FAILED, CANCELLED = FINISHED = ("succeeded", "failed", "cancelled")
MOST_IN_POOL, ATTEMPTS_KEPT = 5000, 50
HUB_RULES = [rule(GROUP, [PLURAL], ["get", "list", "create", "patch", "delete"])]


class Attempt(TypedDict):
    """Times are seconds since 1970, by the servers' clocks. `started` is when the command was let run."""

    number: int
    pod: str
    node: str
    borrowed: bool
    created: float
    logFrom: int
    """Where its output begins in the job's log."""
    started: NotRequired[float]
    ended: NotRequired[float]
    reason: NotRequired[str]
    message: NotRequired[str]
    stopping: NotRequired[str]
    """The reason for which the worker has asked its pod to go."""


class Status(TypedDict, total=False):
    state: str
    message: str
    exitCode: int
    finished: float
    attempts: list[Attempt]
    ranSeconds: float
    """Of the attempts that have ended."""
    badStarts: int
    checkpoint: str
    checkpointed: float
    results: str
    log: list[str]
    logSize: int
    tasks: dict[str, int]
    """Of an array: how many are in each state."""


class Job(Stored):
    KIND = KIND
    status: Status

    @cached_property
    def options(self) -> Options:
        return Options.read(self.spec["options"])

    @property
    def state(self) -> str:
        return self.status.get("state", WAITING)

    @property
    def is_finished(self) -> bool:
        return self.state in FINISHED

    @property
    def is_cancelled(self) -> bool:
        return bool(self.spec.get("cancelled"))

    @property
    def is_array(self) -> bool:
        return "array" in self.spec["options"]

    @property
    def array(self) -> str:
        """The name of the array whose task this is."""
        return str(self.stored["metadata"].get("labels", {}).get(ARRAY_LABEL, ""))

    @property
    def attempts(self) -> list[Attempt]:
        return self.status.get("attempts", [])

    @property
    def current(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and "ended" not in self.attempts[-1] else None

    @property
    def next_number(self) -> int:
        return self.attempts[-1]["number"] + 1 if self.attempts else 1

    def ran(self, now: float) -> float:
        started = self.current.get("started", now) if self.current else now
        return self.status.get("ranSeconds", 0) + max(now - started, 0)

    def seconds_left(self, now: float) -> float | None:
        return max(self.options.time_limit - self.ran(now), 0) if self.options.time_limit else None

    def task(self, index: int) -> Object:
        options = {name: value for name, value in self.spec["options"].items() if name != "array"}
        made = wanted(self.pool, f"{self.name}.{index}", {**self.spec, "options": options, "index": index})
        made["metadata"] |= {"labels": {ARRAY_LABEL: self.name}, "ownerReferences": [self.as_owner]}
        return made

    def with_attempt(self, **changes: Any) -> Status:
        """Its status, with these changes to the last attempt."""
        last: Any = {**self.attempts[-1], **changes}
        return {**self.status, "attempts": [*self.attempts[:-1], last]}


jobs, wanted = Job.collection, Job.wanted


def finished(status: Status, state: str, message: str) -> Status:
    return {**status, "state": state, "message": message, "finished": time.time()}


def definition() -> Object:
    return Job.definition({"upload": TEXT, "index": {"type": "integer"}, "cancelled": {"type": "boolean"}})
