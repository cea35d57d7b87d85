"""A job as its user is told of it."""

from __future__ import annotations

import shlex
import time
from collections.abc import Mapping
from typing import Any, TypedDict

from ...base.values import as_list, printable
from ..queue.demand import Wait
from . import record, waits
from .record import Attempt, Job
from .stored import stamp

_NOTICED_SECONDS = 30


class AttemptView(TypedDict):
    """`started` is when the command began. What has not happened is empty."""

    number: int
    node: str
    pod: str
    borrowed: bool
    started: str
    ended: str
    reason: str
    message: str


class JobView(TypedDict):
    """`state` is waiting, starting, running, succeeded, failed or cancelled. `message` says why it waits or ended.

    `upload`, `checkpoint` and `results` are digests in the pool's data. `tasks` counts an array's tasks by state.
    """

    pool: str
    name: str
    user: str
    state: str
    message: str
    place: int | None
    node: str
    gpus: str
    exit_code: int | None
    submitted: str
    finished: str
    ran_seconds: int
    options: dict[str, Any]
    attempts: list[AttemptView]
    upload: str
    checkpoint: str
    checkpointed: str
    results: str
    tasks: dict[str, int] | None


def view(job: Job, queue: Mapping[str, Wait]) -> JobView:
    status = job.status
    wait = queue.get(job.key) if job.state == record.WAITING else None
    return JobView(
        pool=job.pool,
        name=job.name,
        user=job.spec.get("user", ""),
        state=job.state,
        message=printable(wait.reason if wait else status.get("message") or _unplanned(job, queue)),
        place=wait.place if wait else None,
        node=job.current["node"] if job.current else "",
        gpus=_gpus(job.spec["options"]),
        exit_code=status.get("exitCode"),
        submitted=stamp(job.spec["submitted"]),
        finished=stamp(status.get("finished")),
        ran_seconds=round(job.ran(time.time())),
        options=job.spec["options"],
        attempts=list(map(_attempt, job.attempts)),
        upload=job.spec.get("upload", ""),
        checkpoint=status.get("checkpoint", ""),
        checkpointed=stamp(status.get("checkpointed")),
        results=status.get("results", ""),
        tasks=status.get("tasks", {}) if job.is_array else None,
    )


def command_line(job: JobView) -> str:
    command = job["options"].get("command", "")
    return command if isinstance(command, str) else shlex.join(map(str, as_list(command)))


def _gpus(options: Mapping[str, Any]) -> str:
    kind = " ".join(str(options[key]) for key in ("model", "slice", "gpu_memory") if key in options)
    return printable(f"{options.get('gpu', 1)} {kind}".strip())


def _unplanned(job: Job, queue: Mapping[str, Wait]) -> str:
    if job.state != record.WAITING or job.is_array:
        return ""
    return unplanned(job.spec["submitted"], queue)


def unplanned(since: float, queue: Mapping[str, Wait]) -> str:
    """For what waits, and has no place in the queue."""
    if len(queue) >= waits.MOST:
        return f"Over {waits.MOST:,} jobs are ahead of it."
    if time.time() - since < _NOTICED_SECONDS:
        return ""
    return "No server has taken it up. Ask the operator to check `systemctl status gpufleet-worker`."


def _attempt(attempt: Attempt) -> AttemptView:
    return AttemptView(
        number=attempt["number"],
        node=attempt["node"],
        pod=attempt["pod"],
        borrowed=attempt["borrowed"],
        started=stamp(attempt.get("started")),
        ended=stamp(attempt.get("ended")),
        reason=attempt.get("reason", ""),
        message=printable(attempt.get("message", "")),
    )
