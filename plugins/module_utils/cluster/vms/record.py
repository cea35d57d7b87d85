"""A GpuVm: a rented VM's record in its pool's namespace. It owns the VM's disk, its Secret and its VirtualMachine."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NotRequired, TypedDict

from ...kube.objects import is_terminating
from ...nodes.names import GROUP
from ..policy import Object, rule
from ..workloads.stored import FREE, TEXT, Stored
from .options import Options

WAITING, STARTING, RUNNING, STOPPING = "waiting", "starting", "running", "stopping"
STOPPED, DELETING = "stopped", "deleting"
OFF = (STOPPING, STOPPED)
HUB_RULES = [rule(GROUP, ["gpuvms"], ["get", "list", "create", "patch", "delete"])]
# On its pods, with the record's UID.
LABEL = f"{GROUP}/vm"
# On its Secret, with the format's version.
SECRET_LABEL = f"{GROUP}/vm-secrets"


class Rental(TypedDict):
    """Each start begins one. Its `seconds` count from the guest's boot."""

    number: int
    seconds: int
    asked: float
    stop: bool


class Attempt(TypedDict):
    """From the queue's choice of a node until its cards are free again. Times are the servers'."""

    rental: int
    node: str
    lent: bool
    since: float
    started: NotRequired[float]
    pod: NotRequired[str]
    """The launcher in which it has started."""
    warned: NotRequired[float]
    """The time for which the last warning was due."""
    stopping: NotRequired[str]
    """Why, for its user."""
    again: NotRequired[bool]
    """Whether it goes back to the queue."""


class Status(TypedDict, total=False):
    state: str
    message: str
    attempt: Attempt
    ended: int
    """The number of the last rental that is over."""
    disk: str
    """The node that has it, once it is made."""
    keptUntil: float
    avoid: dict[str, float]
    """The nodes on which this rental has failed to start, and when."""
    badStarts: int


class Vm(Stored):
    KIND = "GpuVm"
    status: Status

    @cached_property
    def options(self) -> Options:
        return Options.read(self.spec["options"])

    @property
    def queue_key(self) -> str:
        """A job may have the same name."""
        return f"{self.pool}/vm:{self.name}"

    @property
    def rental(self) -> Rental:
        return self.spec["rental"]  # type: ignore[no-any-return]

    @property
    def attempt(self) -> Attempt | None:
        return self.status.get("attempt")

    @property
    def is_over(self) -> bool:
        """Its last rental."""
        return self.status.get("ended", 0) >= self.rental["number"]

    @property
    def is_deleted(self) -> bool:
        return is_terminating(self.stored)

    @property
    def state(self) -> str:
        """It follows a request at once, before the worker has seen that."""
        if self.is_deleted:
            return DELETING
        if self.is_over:
            return STOPPED
        if self.rental["stop"]:
            return STOPPING
        if not (attempt := self.attempt) or attempt["rental"] != self.rental["number"] or attempt.get("again"):
            return WAITING
        return STOPPING if "stopping" in attempt else RUNNING if "started" in attempt else STARTING

    @property
    def ends(self) -> float | None:
        attempt = self.attempt
        return attempt["started"] + self.rental["seconds"] if attempt and self.state == RUNNING else None

    def with_attempt(self, **changes: Any) -> Status:
        changed: Any = {**self.status["attempt"], **changes}
        return {**self.status, "attempt": changed}


def definition() -> Object:
    return Vm.definition({"hostKey": TEXT, "setup": TEXT, "rental": FREE})
