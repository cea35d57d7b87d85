"""Why an attempt has ended, and what becomes of its job."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...base.durations import span
from ...base.values import printable
from ...kube.client import Json
from ...kube.objects import condition, dig, is_terminating
from . import record, scripts
from .record import Attempt, Job, Status

# The job's own doing, or its user's.
EXITED, OUT_OF_MEMORY, OUT_OF_DISK, BAD_IMAGE, REFUSED = (
    "exited",
    "out-of-memory",
    "out-of-disk",
    "bad-image",
    "refused",
)
TIME_LIMIT, CANCELLED, RESULTS_LOST = "time-limit", "cancelled", "results-lost"
# The job waits again, however often these happen.
TAKEN_BACK, EVICTED, GIVEN_BACK, NODE_LOST, NOT_PLACED = (
    "taken-back",
    "evicted",
    "given-back",
    "node-lost",
    "not-placed",
)
# It may be the node's fault, or the job's.
NOT_STARTED = "not-started"
_AGAIN = (TAKEN_BACK, EVICTED, GIVEN_BACK, NODE_LOST, NOT_PLACED, NOT_STARTED)
MOST_BAD_STARTS = 3
# In seconds. A pod for which the scheduler is making room waits for the others' grace period.
TO_BE_PLACED, TO_GET_ROOM, TO_PULL_AGAIN, TO_START = 15, 300, 60, 3600
_NO_SUCH_IMAGE = re.compile(
    "not found|manifest unknown|access denied|unauthorized|forbidden|no match for platform", re.I
)
# Kubelet's words when the guardian is down or holds a container back. It tries again by itself.
_NO_CARD_YET = re.compile("device plugin|endpoint not found in cache|no devices found allocated")
_NEEDS = f"A job's image needs /bin/sh and {', '.join(scripts.TOOLS)}, as those built on Debian, Ubuntu or Alpine have."


class Ending(NamedTuple):
    reason: str
    message: str
    exit_code: int | None = None


def exited(code: int) -> Ending:
    hints = {126: " It could not be run.", 127: " A program was not found.", 137: " It was killed, perhaps for memory."}
    return Ending(EXITED, f"The command ended with exit code {code}.{hints.get(code, '')}", code)


def container_state(pod: Json | None, state: str) -> Json | None:
    """`waiting`, `running` or `terminated`."""
    statuses = dig(pod, "status", "containerStatuses") or [{}]
    found: Json | None = dig(statuses[0], "state", state)
    return found


def is_over(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed") or container_state(pod, "terminated") is not None


def of_pod(job: Job, pod: Json | None) -> Ending:
    """For a pod that is over or gone, or whose command was told to stop. `pod` is how it was last seen."""
    attempt, ended = job.attempts[-1], container_state(pod, "terminated") or {}
    said = _short(ended.get("message") or dig(pod, "status", "message") or "")
    if asked := _asked(job):
        return asked
    if ended.get("reason") == "OOMKilled":
        limit = dig((dig(pod, "spec", "containers") or [{}])[0], "resources", "limits", "memory")
        return Ending(
            OUT_OF_MEMORY, f"It ran out of memory, of which it may have {limit}. Use less, or set memory.", 137
        )
    if dig(pod, "status", "reason") == "Evicted" and "exceed" in said and not condition(pod, "DisruptionTarget"):
        return Ending(OUT_OF_DISK, f"It wrote too much to its node's disk. {said}")
    if "started" not in attempt and pod and is_over(pod) and not is_terminating(pod):
        return _at_start(ended, said)
    how = condition(pod, "DisruptionTarget")
    if how.get("reason") == "PreemptionByScheduler":
        return Ending(GIVEN_BACK, "Its cards were borrowed, and other work needed them.")
    if how.get("reason") == "EvictionByEvictionAPI":
        return Ending(EVICTED, f"It was evicted from {attempt['node']}, as when a node is paused or drained.")
    if pod is None or is_terminating(pod):
        return Ending(EVICTED, f"Its pod on {attempt['node']} was deleted.")
    # The container's own message is the end of its log.
    said = _short(dig(pod, "status", "message") or "")
    return Ending(EVICTED, f"It was stopped on {attempt['node']}, as when a machine sleeps or restarts. {said}".strip())


def of_stall(job: Job, pod: Json, age: float, pulling_failed_for: float) -> Ending | None:
    """For a pod that has not started after `age` seconds, if it is not worth waiting for."""
    if not pod["spec"].get("nodeName"):
        patience = TO_GET_ROOM if dig(pod, "status", "nominatedNodeName") else TO_BE_PLACED
        said = _short(condition(pod, "PodScheduled").get("message", ""))
        return Ending(NOT_PLACED, f"Kubernetes found no place for it. {said}".strip()) if age > patience else None
    waiting = container_state(pod, "waiting") or {}
    reason, said = waiting.get("reason", ""), _short(waiting.get("message", ""))
    image = f"The image {job.options.image} cannot be pulled"
    if reason == "InvalidImageName" or (is_pull_failing(pod) and _NO_SUCH_IMAGE.search(said)):
        fix = "Check its name and its tag. A private one needs pull_secret."
        return Ending(BAD_IMAGE, f"{image}. {fix} The registry said: {said}")
    if pulling_failed_for > TO_PULL_AGAIN:
        return Ending(NOT_STARTED, f"{image} on {pod['spec']['nodeName']}. Check its name. {said}")
    if reason == "CreateContainerConfigError" and _NO_CARD_YET.search(said):
        return Ending(NOT_PLACED, f"Its node did not hand over its card. {said}") if age > TO_GET_ROOM else None
    if reason == "CreateContainerConfigError" and age > TO_PULL_AGAIN:
        return Ending(REFUSED, f"Its container cannot be made: {said}")
    if age > TO_START:
        return Ending(NOT_STARTED, f"It did not start on {pod['spec']['nodeName']} within {span(TO_START)}. {said}")
    return None


def is_pull_failing(pod: Json) -> bool:
    return (container_state(pod, "waiting") or {}).get("reason") in ("ErrImagePull", "ImagePullBackOff")


def taken_back(job: Job, event: Json) -> Ending:
    _, _, why = str(event.get("message", "")).partition(" because ")
    return Ending(
        TAKEN_BACK, f"Its card on {job.attempts[-1]['node']} was taken back, because {_short(why) or 'it was needed'}."
    )


def of_silence(job: Job) -> Ending:
    message = f"The node {job.attempts[-1]['node']} was silent for {span(job.options.patience)}."
    return _asked(job) or Ending(NODE_LOST, message)


def after(job: Job, ending: Ending, at: float) -> Status:
    """The job's status once its current attempt has ended, at that time."""
    attempt = job.attempts[-1]
    status = job.with_attempt(ended=at, reason=ending.reason, message=ending.message)
    status["ranSeconds"] = job.ran(at)
    status["badStarts"] = 0 if "started" in attempt else status.get("badStarts", 0) + (ending.reason == NOT_STARTED)
    if ending.exit_code is not None:
        status["exitCode"] = ending.exit_code
    if ending.reason == CANCELLED:
        return record.finished(status, record.CANCELLED, ending.message)
    if ending.reason not in _AGAIN or status["badStarts"] >= MOST_BAD_STARTS:
        succeeded = (ending.reason, ending.exit_code) == (EXITED, 0)
        return record.finished(status, record.SUCCEEDED if succeeded else record.FAILED, ending.message)
    if not goes_on(job, ending):
        why = "A shell does not move." if job.options.idle else "It is not run again without the option rerun."
        return record.finished(status, record.FAILED, f"{ending.message} {why}")
    return {**status, "state": record.WAITING, "message": ending.message}


def goes_on(job: Job, ending: Ending) -> bool:
    return ending.reason in _AGAIN and (job.options.may_rerun or "started" not in job.attempts[-1])


def begun(job: Job, attempt: Attempt) -> Status:
    """The job's status with a new attempt. One that never got a node is not worth a line once there is another."""
    earlier = [each for each in job.attempts if each.get("reason") != NOT_PLACED][1 - record.ATTEMPTS_KEPT :]
    return {**job.status, "state": record.STARTING, "message": "", "attempts": [*earlier, attempt]}


def _asked(job: Job) -> Ending | None:
    stopping = job.attempts[-1].get("stopping")
    if job.is_cancelled:
        return Ending(CANCELLED, "It was cancelled.")
    if stopping == TIME_LIMIT:
        return Ending(TIME_LIMIT, f"It reached its time limit of {span(job.options.time_limit)}.")
    return Ending(GIVEN_BACK, "Its cards were borrowed, and their pool wanted them.") if stopping else None


def _at_start(ended: Json, said: str) -> Ending:
    if not ended:
        return Ending(NOT_PLACED, f"Its node turned it away. {said}".strip())
    if ended.get("exitCode") == scripts.LACKS_TOOL:
        return Ending(BAD_IMAGE, f"The image lacks {said or 'a program'}. {_NEEDS}")
    if "/bin/sh" in said:
        return Ending(BAD_IMAGE, f"The image's /bin/sh cannot be run. {_NEEDS} {said}")
    return Ending(NOT_STARTED, f"Its container did not start. {said}".strip())


def _short(text: str) -> str:
    """A node has written it."""
    return printable(" ".join(text.split()))[:400]
