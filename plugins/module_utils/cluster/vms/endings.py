"""When a VM's attempt is over, what its user is told, and what its record then says."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from ...base.values import printable
from ...kube.client import Json
from ...kube.objects import condition, dig, is_terminating
from . import objects, record
from .record import Status, Vm
from .views import WARNINGS

MOST_BAD_STARTS = 3
STOPPED, ENDED = "Someone asked for that.", "Its rental has ended."
RECLAIMED = "Its machine's owner took the card back, or the machine was paused, asleep or away."
EVICTED = "Its machine was paused, asleep or away, or its pod was deleted."
POWERED_OFF = "It was shut down from inside."


class Ending(NamedTuple):
    message: str
    again: bool = False
    """It has not run, and goes back to the queue."""
    is_fault: bool = True
    """Of that node. After several, the rental is given up."""


def of(vm: Vm, launcher: Json | None, now: float) -> Ending | None:
    attempt = vm.status["attempt"]
    if vm.rental["stop"] or vm.rental["number"] != attempt["rental"]:
        return Ending(STOPPED)
    if "started" not in attempt:
        return None
    if now >= attempt["started"] + vm.rental["seconds"]:
        return Ending(ENDED)
    if not launcher or is_terminating(launcher):
        return Ending(RECLAIMED if attempt["lent"] else EVICTED)
    if dig(launcher, "status", "phase") == "Succeeded":
        return Ending(POWERED_OFF)
    return None if is_live(launcher) else Ending(f"It broke off, or its machine restarted. {said_by(launcher)}".strip())


def of_disk_pod(pod: Json) -> Ending:
    """Another node helps only if the fault was this one's."""
    code = _ended(pod).get("exitCode")
    if code == 1 and not is_terminating(pod):
        return Ending(said_by(pod))
    if code == objects.NO_ROOM:
        return Ending(said_by(pod), True)
    is_fault = not (is_terminating(pod) or was_turned_away(pod))
    return Ending(f"The making of its disk was cut short. {said_by(pod)}".strip(), True, is_fault)


def was_turned_away(pod: Json) -> bool:
    """Its card was gone when it came to its node, as after a reboot or because the owner uses it."""
    return str(dig(pod, "status", "reason")).startswith(("UnexpectedAdmissionError", "OutOf"))


def stopping(vm: Vm, ending: Ending, now: float) -> Status:
    status, again = vm.status.copy(), ending.again
    if again and ending.is_fault:
        status["badStarts"] = status.get("badStarts", 0) + 1
        status["avoid"] = {**status.get("avoid", {}), status["attempt"]["node"]: now}
        again = status["badStarts"] < MOST_BAD_STARTS
    attempt = vm.with_attempt(stopping=printable(ending.message)[:600], again=again)["attempt"]
    return {**status, "state": record.STOPPING, "attempt": attempt}


def ended(vm: Vm, kept_until: float) -> Status | None:
    """Once nothing of it runs, or for one that was stopped while it waited."""
    status, attempt = vm.status.copy(), vm.attempt
    if not (attempt or vm.rental["stop"]):
        return None
    status.pop("attempt", None)
    if attempt and attempt.get("again") and attempt["rental"] == vm.rental["number"]:
        return {**status, "state": record.WAITING, "message": ""}
    number, message = (attempt["rental"], attempt["stopping"]) if attempt else (vm.rental["number"], STOPPED)
    state = record.STOPPED if number == vm.rental["number"] else record.WAITING
    status.pop("avoid", None)
    status.pop("badStarts", None)
    return {**status, "state": state, "message": message, "ended": number, "keptUntil": kept_until}


def warnings(vm: Vm, now: float) -> tuple[float, float]:
    """For a VM that runs: the time of the warning that it is owed, if any, and of its next warning or its end."""
    attempt = vm.status["attempt"]
    ends = attempt["started"] + vm.rental["seconds"]
    # A rental that is shorter than all of them gets the last.
    times = [ends - before for before in WARNINGS if before < vm.rental["seconds"] or before == WARNINGS[-1]]
    due = max((at for at in times if at <= now), default=0)
    return due * (due != attempt.get("warned")), min([ends, *(at for at in times if at > now)])


def is_live(pod: Json) -> bool:
    return not is_terminating(pod) and dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def is_overdue(pod: Json, now: float) -> bool:
    """Its grace period is over."""
    return now > datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]).timestamp()


def said_by(pod: Json) -> str:
    """Kubelet's or the container's word. The scheduler's would tell of other nodes."""
    waiting = next((dig(each, "state", "waiting") for each in dig(pod, "status", "containerStatuses") or ()), None)
    unplaced = "Its node has no room for it." * (condition(pod, "PodScheduled").get("status") == "False")
    said = _ended(pod).get("message") or dig(pod, "status", "message") or dig(waiting, "message") or unplaced
    return printable(" ".join(str(said).split()))[:400]


def _ended(pod: Json) -> Json:
    states = (dig(each, "state", "terminated") for each in dig(pod, "status", "containerStatuses") or ())
    return next(filter(None, states), {})
