"""What the queue is asked, and what it answers. Times are Unix seconds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..pools import borrowing

BORROWED_CLASS = borrowing.CLASS
"""The `priorityClassName` of a borrower's pod."""


class Need(NamedTuple):
    resource: str
    count: int  # type: ignore[assignment]
    """Zero for a job without a card."""
    model: str = ""
    """As typed, such as `a100` or `RTX 4090`."""
    gpu_memory_mib: int = 0
    """The least for each."""
    millicpus: int = 0
    memory_mib: int = 0
    """Zero, as for the CPUs, stands for the pool's small default requests."""
    lent: bool = True
    """Whether it may run on a lent machine."""
    reservation: str = ""
    vm: bool = False
    """A VM counts as whole cards, and gets them in vfio mode. Its CPUs are a limit, of which it requests a tenth."""
    node: str = ""
    """The only one that will do, since the VM's disk is there."""
    barred: frozenset[str] = frozenset()
    """The types of VMs' cards for which its pool has a quota, and no room in that."""


class Waiting(NamedTuple):
    key: str
    """POOL/NAME."""
    pool: str
    user: str
    since: float
    """Its submission, which an interrupted job keeps."""
    need: Need
    seconds_left: float | None
    avoid: frozenset[str] = frozenset()
    """Nodes on which it has just failed to start."""
    can_move: bool = True
    """One that cannot be interrupted and run again never borrows."""


class Running(NamedTuple):
    key: str
    pool: str
    user: str
    need: Need
    seconds_left: float | None
    pod: str
    """Empty for a VM that has none yet."""
    node: str
    """The planned one, until its pod is bound."""
    since: float
    borrowed: bool
    can_move: bool


class Start(NamedTuple):
    """The pod requires one of these nodes, and prefers `node`. Kubernetes places it."""

    key: str
    node: str
    others: tuple[str, ...]
    borrowed: bool
    on_lent: bool = False


class Wait(NamedTuple):
    place: int
    """Among its pool's waiting jobs, from 1."""
    reason: str
    """For a member. It names nothing of other pools."""


class Switch(NamedTuple):
    """Any `cards` of those at `addresses` are to go to that mode."""

    node: str
    mode: str
    addresses: tuple[str, ...]
    cards: int


class Plan(NamedTuple):
    starts: list[Start]
    preempt: list[str]
    """The keys of borrowers that must give their cards back."""
    waits: dict[str, Wait]
    """For the first 2,000 of each pool."""
    switches: Sequence[Switch] = ()
    """At most one for a node."""
    for_vms: Mapping[str, str] = {}
    """For each started VM without a pod, the resource of its cards, or nothing while they are being switched.

    One that its node has no room for after all is left out.
    """
