"""A job as seen from its user's machine: sending the folder, following it, and fetching what it has made."""

from __future__ import annotations

import base64
import re
import secrets as randomness
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...base.errors import Denied
from ...cluster.data import folders
from ...cluster.data.downloads import Downloaded, download
from ...cluster.workloads import record
from ...cluster.workloads.options import LONGEST_NAME, job_name
from ...cluster.workloads.views import JobView
from ..core import Session
from . import data, finding, jobs
from .finding import patiently

Progress = Callable[[int, int], object]
_QUICKEST, _SLOWEST = 0.25, 2  # seconds


def no_progress(done: int, total: int) -> None:
    pass


def find(session: Session, name: str, pool: str | None = None) -> JobView:
    return finding.find(session, name, pool, jobs.read, "job", jobs.no_such_job)


def fresh_name(hint: str) -> str:
    stem = "-".join(re.findall("[a-z0-9]+", hint.lower()))[: LONGEST_NAME - 7].rstrip("-")
    return f"{stem or 'job'}-{randomness.token_hex(3)}"


def run(
    session: Session,
    pool: str,
    name: str,
    options: Mapping[str, Any],
    folder: Path | None,
    secrets: Mapping[str, str],
    progress: Progress = no_progress,
    dry_run: bool = False,
) -> jobs.Submitted:
    """Whatever would refuse the job does so before its folder is sent."""
    name = job_name(name)

    def submit(upload: str, dry_run: bool) -> jobs.Submitted:
        return jobs.submit(session, pool, name, dict(options), upload, dict(secrets) or None, dry_run)

    if folder is None:
        return submit("", dry_run)
    try:
        checked = submit("", True)
    except Denied as refusal:
        if refusal.code != "exists":
            raise
        return submit(folders.digest_of(folder), True)
    if dry_run or not checked["changed"]:
        return submit(folders.digest_of(folder), True)
    return submit(folders.upload(data.blobs(session, pool), folder, progress), False)


def follow(session: Session, job: JobView, offset: int = 0, wait: bool = True) -> Iterator[tuple[bytes, JobView]]:
    """Each piece of the log, with the job as it then is. Without `wait` it ends at the log's present end."""
    attempt, pause = 0, _QUICKEST
    while True:
        piece = patiently(lambda: jobs.log(session, job["pool"], job["name"], offset, attempt), wait)  # noqa: B023
        output, offset, attempt = base64.b64decode(piece["data"]), piece["offset"], piece["attempt"]
        yield output, piece["job"]
        if piece["ended"] or not (wait or output):
            return
        if len(output) < 2**19 and wait:
            pause = _QUICKEST if output or piece["job"]["state"] != job["state"] else min(pause * 1.3, _SLOWEST)
            time.sleep(pause)
        job = piece["job"]


def watch(session: Session, job: JobView) -> Iterator[JobView]:
    """The job, again and again until it has finished."""
    pause = _QUICKEST
    yield job
    while job["state"] not in record.FINISHED:
        time.sleep(pause := min(pause * 1.1, _SLOWEST))
        yield (job := patiently(lambda: jobs.read(session, job["pool"], job["name"])))


def await_end(session: Session, job: JobView) -> JobView:
    return deque(watch(session, job), maxlen=1)[0]


def fetch(
    session: Session, job: JobView, folder: Path, overwrite: bool = False, progress: Progress = no_progress
) -> Downloaded:
    """Its results, or else its last checkpoint. An array's tasks each get a folder of their name."""
    blobs, fetched = data.blobs(session, job["pool"]), Downloaded([], [], [], [])
    is_array = job["tasks"] is not None
    for each in jobs.listing(session, job["pool"], job["name"]) if is_array else [job]:
        if digest := each["results"] or each["checkpoint"]:
            below = f"{job_name(job['name'])}.{int(each['name'].rpartition('.')[2])}/" if is_array else ""
            got = download(blobs, digest, folder / below, overwrite, "" if is_array else each["upload"], progress)
            for paths, more in zip(fetched, got, strict=True):
                paths += [below + path for path in more]
    return fetched


def exit_code(job: JobView) -> int:
    """The command's own, or 1 for a job that ended otherwise."""
    return 0 if job["state"] == record.SUCCEEDED else job["exit_code"] or 1
