"""Why a job waits, in a member's words. They name nothing of other pools, and hold no figure that keeps changing."""

from __future__ import annotations

from collections.abc import Collection

from ...nodes.resources import WHOLE
from ..capacity import availability
from .demand import Need
from .quotas import Pool
from .sites import BUSY, UNSUITED

AVOIDED = "avoided"
NO_POOL = "Its pool is not there, or is being deleted."
KEPT = "What is free is kept for a job that is ahead of it. One with a short time limit may fill the gap."
CLEARING = "It is next, and waits for a job that is stopping to give its cards back."
SETTLING = "It is next, and waits for Kubernetes to update its pool's quota."
SWITCHING = "It is next, and waits for a card to come back from VMs."
STALLED = "Kubernetes has not accepted the pod of such a job. It is tried again shortly."
_NAMED = 2
_NOWHERE, _WHERE = "No node has that now.", "Where it could run,"


def cards(need: Need) -> str:
    """Such as `2 cards of the model a100`."""
    if not need.count:
        return f"a node with room for a {noun(need)} without a card"
    words = [
        f"{need.count} card{'s' * (need.count > 1)}" if need.resource == WHOLE else f"{need.count} of {need.resource}"
    ]
    words += [f"of the model {need.model}"] * bool(need.model)
    words += [f"with at least {need.gpu_memory_mib} MiB"] * bool(need.gpu_memory_mib)
    words += [f"of the reservation {need.reservation}"] * bool(need.reservation)
    words += ["for VMs"] * need.vm
    words += ["on one node"] * (need.count > 1)
    return " ".join(words)


def noun(need: Need) -> str:
    return "VM" if need.vm else "job"


def for_reservation(need: Need) -> str:
    return f"There is no reservation {need.reservation} that its pool may claim."


def for_quota(pool: Pool, need: Need, name: str, can_move: bool) -> str:
    """`name` is the one under which it does not fit."""
    if name != need.resource:
        return f"It waits for room under its pool's ceiling for {name.rpartition('/')[2].rpartition('.')[2]}."
    quota, borrows = pool.cards.quota.get(name, 0), can_move and pool.may_borrow(need)
    if need.count > quota:
        outlook = "It waits for idle cards to borrow." if borrows else "It waits for an admin to raise that."
        return f"It needs {need.count} of {name}, and its pool's quota is {quota}. {outlook}"
    return f"It waits for room in its pool's quota of {quota} {name}{', or for idle cards to borrow' * borrows}."


def is_for_nodes(reason: str) -> bool:
    return _NOWHERE in reason or _WHERE in reason


def for_nodes(need: Need, obstacles: Collection[str]) -> str:
    """`obstacles` are those of all nodes."""
    place = f", where its disk is, on {need.node}" if need.node else ", off lent machines" * (not need.lent)
    wanted = f"It waits for {cards(need)}{place}."
    causes = sorted(set(obstacles).difference(UNSUITED), key=lambda cause: (cause not in BUSY, cause))
    if not causes:
        return f"{wanted} {_NOWHERE}"
    said = ["It has just failed to start." if e == AVOIDED else availability.describe(e) for e in causes[:_NAMED]]
    return f"{wanted} {_WHERE} {', or '.join(each[0].lower() + each[1:-1] for each in said)}."
