"""Members' jobs. A use case stores what is asked, and the leading worker sees to it."""

from __future__ import annotations

import base64
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict

from ...base.errors import Denied, FleetError
from ...base.values import BadSetting, as_count
from ...cluster.data import tree
from ...cluster.queue.limits import why_never
from ...cluster.workloads import log as job_log
from ...cluster.workloads import record, views, waits
from ...cluster.workloads import secrets as job_secrets
from ...cluster.workloads.container import Container
from ...cluster.workloads.needs import need_of
from ...cluster.workloads.options import Options, job_name, named
from ...cluster.workloads.record import ARRAY_LABEL, Job
from ...cluster.workloads.views import JobView
from ...kube import streams
from ...kube.client import KubeClient
from ...kube.errors import Conflict
from ...kube.paths import collection, member
from ..core import Context, streaming, use_case
from . import data
from .membership import as_member, may_enter, pool_for, pools_for, require_member, visible

_LOG_AT_ONCE = 2**20


class Submitted(TypedDict):
    changed: bool
    job: JobView


class LogPiece(TypedDict):
    """`data` is in base64. Ask for the next piece with `offset` and `attempt`. `ended` says that there is none."""

    data: str
    offset: int
    attempt: int
    ended: bool
    job: JobView


@use_case("jobs.run", "PUT /pools/{pool}/jobs/{name}", query=("dry_run",))
def submit(
    ctx: Context,
    pool: str,
    name: str,
    options: dict[str, Any],
    upload: str = "",
    secrets: dict[str, str] | None = None,
    dry_run: bool = False,
) -> Submitted:
    """Queue a job. `upload` is its folder's digest, and `secrets` has the values of those that its options name.

    The same request again changes nothing, so one whose answer was lost can be repeated.
    """
    namespace, name, given = pool_for(ctx, pool, "jobs.run"), job_name(name), named(options)
    require_member(ctx, pool)
    asked, user = Options.read(given), ctx.principal.user.name if ctx.principal.user else ""
    values = _secret_values(asked, secrets or {})
    spec = {"user": user, "options": given, "upload": upload, "secret": values and job_secrets.name_for(user, values)}
    spec = {key: value for key, value in spec.items() if value}
    if found := ctx.api.get(record.jobs(pool), name):
        return _again(ctx, Job(found), spec)
    if never := why_never(ctx.api, pool, need_of(asked, namespace), asked.may_rerun):
        raise Denied(422, "impossible", f"{never} Nothing was queued.")
    _require_room(ctx.api, pool, 1 + len(asked.array))
    if asked.volumes or asked.pull_secret:
        as_member(ctx, pool, partial(_require_named, pool, asked))
    wanted = record.wanted(pool, name, {**spec, "submitted": time.time()})
    if dry_run:
        return Submitted(changed=True, job=views.view(Job(wanted), {}))
    if upload:
        tree.require_whole(data.blobs(ctx, pool), upload)
    if values:
        as_member(ctx, pool, lambda api: job_secrets.store(api, pool, user, values))
    try:
        made = Job(ctx.api.create(wanted))
    except Conflict:
        return _again(ctx, _find(ctx, pool, name, "jobs.run"), spec)
    return Submitted(changed=True, job=views.view(made, {}))


@use_case("jobs.read", "GET /jobs")
def listing(ctx: Context, pool: str = "", array: str = "") -> list[JobView]:
    """Newest first, of one pool or of all that the caller may see. With `array`, that array's tasks in their order."""
    pools = pools_for(ctx, pool, "jobs.read")
    selector = f"{ARRAY_LABEL}={job_name(array)}" if array else f"!{ARRAY_LABEL}"
    found = [Job(each) for name in pools for each in ctx.api.each(record.jobs(name), labelSelector=selector)]
    found.sort(key=lambda job: (-job.spec["submitted"], job.spec.get("index", 0)))
    queue = waits.read(ctx.api)
    return [views.view(job, queue) for job in found]


@use_case("jobs.read", "GET /pools/{pool}/jobs/{name}")
def read(ctx: Context, pool: str, name: str) -> JobView:
    """A job, with each attempt and why it ended."""
    return _view(ctx, _find(ctx, pool, name, "jobs.read"))


@use_case("jobs.read", "GET /pools/{pool}/jobs/{name}/log")
def log(ctx: Context, pool: str, name: str, offset: int = 0, attempt: int = 0) -> LogPiece:
    """The next piece of the output of all the job's attempts. An `offset` below 0 counts from about its end."""
    job = _find(ctx, pool, name, "jobs.read")
    stored = job.status.get("logSize", 0)
    # The caller may have seen more of an attempt than was stored before its node was lost.
    limits = [each["logFrom"] for each in job.attempts if attempt and each["number"] > attempt]
    offset = min([max(stored + offset, 0) if offset < 0 else offset, *limits])
    piece = job_log.read(data.blobs(ctx, pool), job.status, offset, _LOG_AT_ONCE) if offset < stored else b""
    if offset + len(piece) >= stored and job.current and "started" in job.current and may_enter(ctx, pool):
        with suppress(FleetError):  # What its node does not give now comes with a later piece.
            piece += _inside(ctx, job).read_log(offset + len(piece) - job.current["logFrom"], _LOG_AT_ONCE)
    offset += len(piece)
    return LogPiece(
        data=base64.b64encode(piece).decode(),
        offset=offset,
        attempt=max((each["number"] for each in job.attempts if each["logFrom"] <= offset), default=0),
        ended=job.is_finished and offset >= stored,
        job=_view(ctx, job),
    )


@use_case("jobs.run", "POST /pools/{pool}/jobs/{name}/cancel")
def cancel(ctx: Context, pool: str, name: str) -> Submitted:
    """Ask a job to end. One that runs gets a signal and its grace time, and its results are kept."""
    job = _find(ctx, pool, name, "jobs.run")
    if job.is_finished or job.is_cancelled:
        return Submitted(changed=False, job=_view(ctx, job))
    job = Job(ctx.api.patch(member(record.jobs(pool), name), {"spec": {"cancelled": True}}))
    return Submitted(changed=True, job=_view(ctx, job))


@use_case("jobs.run", "DELETE /pools/{pool}/jobs/{name}")
def delete(ctx: Context, pool: str, name: str) -> None:
    """Delete a finished job with its log, checkpoint and results."""
    job = _find(ctx, pool, name, "jobs.run")
    if job.array:
        raise Denied(409, "in_array", f"{name} is a task of the array {job.array}. Delete that.")
    if not job.is_finished:
        raise Denied(409, "unfinished", f"{name} is {job.state}. Cancel it first.")
    ctx.api.delete(record.jobs(pool), name, {"preconditions": {"uid": job.uid}})


@streaming("jobs.run", "/pools/{pool}/jobs/{name}/exec", streams.EXEC)
def execute(
    ctx: Context, pool: str, name: str, command: list[str], stdin: bool = False, tty: bool = False
) -> streams.Stream:
    """Run a program in a running job, with the channels of Kubernetes' exec."""
    pod = _running_pod(ctx, pool, name)
    stream = as_member(ctx, pool, lambda api: streams.execute(api, pool, pod, command, stdin, tty))
    ctx.audit("jobs.exec", f"{pool}/{name}")
    return stream


@streaming("jobs.run", "/pools/{pool}/jobs/{name}/port-forward", streams.PORT_FORWARD)
def forward(ctx: Context, pool: str, name: str, port: int) -> streams.Stream:
    """One connection to a port of a running job, with the channels of Kubernetes' port-forward."""
    as_count(port, "The port", 1, 65535)
    pod = _running_pod(ctx, pool, name)
    return as_member(ctx, pool, lambda api: streams.forward(api, pool, pod, port))


def _find(ctx: Context, pool: str, name: str, action: str) -> Job:
    if found := visible(ctx, pool, action, record.jobs(pool), name):
        return Job(found)
    raise no_such_job(name)


def no_such_job(name: str) -> Denied:
    return Denied(404, "not_found", f"There is no job {name[:80]!r} that you may see. See `gpufleet job list`.")


def _view(ctx: Context, job: Job) -> JobView:
    return views.view(job, waits.read(ctx.api) if job.state == record.WAITING else {})


def _again(ctx: Context, job: Job, spec: Mapping[str, Any]) -> Submitted:
    if {key: value for key, value in job.spec.items() if key not in ("submitted", "cancelled")} != spec:
        fix = "Choose another name, or delete that one."
        raise Denied(409, "exists", f"The pool {job.pool} has another job called {job.name}. {fix}")
    return Submitted(changed=False, job=_view(ctx, job))


def _secret_values(asked: Options, given: Mapping[str, str]) -> dict[str, str]:
    for name in asked.secrets:
        if not given.get(name) or "\0" in given[name]:
            raise BadSetting(f"The secret {name}", "has no value", f"Set the variable {name} where you submit the job.")
    if given.keys() - set(asked.secrets):
        raise BadSetting("A secret", "has a value, and is not among the option secrets", "Name it there.")
    return dict(given)


def _require_room(api: KubeClient, pool: str, more: int) -> None:
    first = next(api.pages(record.jobs(pool), 1))
    if (held := len(first["items"]) + first["metadata"].get("remainingItemCount", 0)) + more > record.MOST_IN_POOL:
        most = f"may have {record.MOST_IN_POOL:,}, finished ones and arrays' tasks included"
        raise Denied(409, "pool_full", f"The pool {pool} has {held:,} jobs, and {most}. Use `gpufleet job delete`.")


def _require_named(pool: str, asked: Options, api: KubeClient) -> None:
    claims = sorted(api.by_name(collection("v1", "PersistentVolumeClaim", pool))) if asked.volumes else []
    for volume in asked.volumes:
        if volume.claim not in claims:
            fix = f"It has {', '.join(claims[:20])}." if claims else "It has none: ask an admin for one."
            raise Denied(422, "no_volume", f"The pool {pool} has no volume {volume.claim}. {fix}")
    if asked.pull_secret and not api.get(collection("v1", "Secret", pool), asked.pull_secret):
        fix = "Make it with `kubectl create secret docker-registry`."
        raise Denied(422, "no_secret", f"The pool {pool} has no Secret {asked.pull_secret}. {fix}")


def _running_pod(ctx: Context, pool: str, name: str) -> str:
    job = _find(ctx, pool, name, "jobs.run")
    if job.is_array:
        raise Denied(409, "not_running", f"{name} is an array. Name a task, such as {name}.{job.options.array[0]}.")
    if job.state != record.RUNNING:
        fix = f"`gpufleet job results {name}` fetches its files." if job.is_finished else "Try again once it runs."
        raise Denied(409, "not_running", f"The job {name} is not running: its state is {job.state}. {fix}")
    return job.attempts[-1]["pod"]


def _inside(ctx: Context, job: Job) -> Container:
    pod = job.attempts[-1]["pod"]
    return Container(
        lambda command, given: as_member(ctx, job.pool, lambda api: streams.execute(api, job.pool, pod, command, given))
    )
