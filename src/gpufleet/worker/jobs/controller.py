"""The leader's round: it starts what the queue says, and gives each job's attempt a supervisor."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting, printable
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.blobs import Blobs
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.demand import (
    BORROWED_CLASS,
    Running,
    Start,
    Wait,
    Waiting,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.planner import Planner
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import endings, record, waits
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import pod as pods
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.needs import need_of
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import Attempt, Job
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, Conflict
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import is_terminating, name_of

from . import arrays
from .board import Board
from .rentals import Rentals
from .supervisor import Execute, Supervisor

log = logging.getLogger(__name__)
# In seconds.
_IDLE, _BUSY, _BETWEEN_REPORTS, _AVOIDED = 300, 5, 2, 120
# A quota's count follows a pod's end by a moment, and a new pool's by a little more. After these, others go first.
_QUICK_TRIES, _QUICK_PAUSE, _LONG_PAUSE, _REFUSALS_TO_FAIL = 8, 0.1, 10, 11


class _Refusal(NamedTuple):
    times: int
    until: float
    message: str


class Controller:
    """It lives for one spell of leading. `round` is to be called whenever `wake` is set."""

    def __init__(
        self,
        api: KubeClient,
        wake: threading.Event,
        blobs: Callable[[str], Blobs],
        execute: Execute,
        leads: Callable[[], bool],
    ) -> None:
        self._api, self._wake, self._blobs, self._execute = api, wake, blobs, execute
        self._is_elected, self._stopped = leads, False
        self.board, self._planner = Board(api, self._stir), Planner(api, wake.set)
        self._rentals = Rentals(self.board, self._leads)
        self._supervisors: dict[str, Supervisor] = {}
        self._refusals: dict[str, _Refusal] = {}
        self._reported: dict[str, Wait] | None = None
        self._report_due = 0.0

    def start(self) -> None:
        self.board.start()
        self._planner.start()

    def stop(self) -> None:
        self._stopped = True
        self.board.stop()
        self._planner.stop()

    def round(self) -> float:
        """Returns how long it may rest."""
        if not self.board.is_current:
            return _BUSY
        self._supervisors = {uid: each for uid, each in self._supervisors.items() if each.is_alive()}
        everything, present = self.board.jobs(), self.board.pods()
        tasks: dict[str, list[Job]] = defaultdict(list)
        for job in (each for each in everything if each.array):
            tasks[f"{job.pool}/{job.array}"].append(job)
        jobs, is_behind = {}, False
        for job in (each for each in everything if not each.is_finished):
            try:
                if job.is_array:
                    is_behind |= arrays.follow(self.board, job, tasks[job.key])
                elif ready := self._attend(job, present):
                    jobs[job.key] = ready
            except BadSetting as error:
                self._fail(job, str(error))
            except ApiRefused as error:
                log.warning("job %s: %s", job.key, error)
        self._sweep(present)
        self._rentals.attend(present)
        pause = min(self._schedule(jobs), self._rentals.pause)
        return 0 if is_behind else min(pause, _BUSY if jobs else _IDLE)

    def _leads(self) -> bool:
        return self._is_elected() and not self._stopped

    def _stir(self, uid: str) -> None:
        if supervisor := self._supervisors.get(uid):
            supervisor.stirred.set()
        self._wake.set()

    def _attend(self, job: Job, present: dict[str, Json]) -> Job | None:
        """The job, if it is the queue's business."""
        job.options  # noqa: B018 - Reading them refuses a record that the hub would not have written.
        # A worker may have died between making the pod and writing that down.
        if not job.current and (pod := present.get(f"{job.pool}/{pods.name(job, job.next_number)}")):
            return self._record(job, pod, "")
        if job.current:
            self._supervise(job)
        elif job.is_cancelled:
            self._finish(job, record.CANCELLED, "It was cancelled.")
            return None
        return job

    def _schedule(self, jobs: dict[str, Job]) -> float:
        now = time.time()
        self._refusals = {key: each for key, each in self._refusals.items() if key in jobs and not jobs[key].current}
        held = {key: each for key, each in self._refusals.items() if each.until > now}
        waiting = [self._waiting(job, now) for key, job in jobs.items() if not (job.current or key in held)]
        running = [self._running(job, now) for job in jobs.values() if job.current]
        plan = self._planner.plan(waiting + self._rentals.waiting, running + self._rentals.running, now)
        if plan is None:
            return _BUSY
        self._rentals.follow(plan)
        for key in plan.preempt:
            number = jobs[key].attempts[-1]["number"]
            self.board.write(jobs[key], partial(_asked_to_give_back, number))
        pause = self._start_all(jobs, [start for start in plan.starts if start.key in jobs])
        last = max((wait.place for wait in plan.waits.values()), default=0)
        reasons = plan.waits | {key: Wait(last + 1, each.message) for key, each in held.items()}
        return min(pause, self._report(reasons), *(each.until - now for each in held.values()))

    def _start_all(self, jobs: dict[str, Job], starts: Sequence[Start]) -> float:
        """What one job of a pool is refused for, the next would likely be too."""
        refused: set[str] = set()
        for start in starts:
            job = jobs[start.key]
            if job.pool not in refused and self._leads() and not self._start(job, start):
                refused.add(job.pool)
        return _QUICK_PAUSE if refused else math.inf

    def _start(self, job: Job, start: Start) -> bool:
        try:
            self._record(job, self._api.create(pods.wanted(job, start)), start.node)
        except Conflict:
            return False  # The watch is about to show it.
        except ApiRefused as refusal:
            times = self._refusals[job.key].times + 1 if job.key in self._refusals else 1
            said = printable(refusal.message.partition("forbidden: ")[2] or refusal.message)[:400]
            is_passing = "quota:" in said or refusal.code == 429 or refusal.code >= 500
            if times >= _REFUSALS_TO_FAIL and not is_passing:
                self._fail(job, f"Kubernetes refuses its pod: {said}")
            until = time.time() + _LONG_PAUSE if times >= _QUICK_TRIES else 0
            self._refusals[job.key] = _Refusal(times, until, f"Its pool takes no further pod just now: {said}")
            return False
        return True

    def _record(self, job: Job, pod: Json, node: str) -> Job | None:
        attempt = Attempt(
            number=job.next_number,
            pod=name_of(pod),
            node=pod["spec"].get("nodeName") or node,
            borrowed=pod["spec"].get("priorityClassName") == BORROWED_CLASS,
            created=time.time(),
            logFrom=job.status.get("logSize", 0),
        )

        def begin(now: Job) -> record.Status | None:
            is_next = now.next_number == attempt["number"] and not (now.current or now.is_finished)
            return endings.begun(now, attempt) if is_next else None

        if written := self.board.write(job, begin):
            self._supervise(written)
        return written

    def _supervise(self, job: Job) -> None:
        known = self._supervisors.get(job.uid)
        if not (known and known.number == job.attempts[-1]["number"]):
            made = Supervisor(self.board, job, partial(self._blobs, job.pool), self._execute, self._leads)
            self._supervisors[job.uid] = made
            made.start()

    def _sweep(self, present: dict[str, Json]) -> None:
        """Removes the pods of attempts that are over, where a worker died before it could. Their cards are held."""
        known = {job.uid: job for job in self.board.jobs()}
        for pod in present.values():
            job = known.get(pods.owner(pod))
            if not job or job.uid in self._supervisors or is_terminating(pod):
                continue
            number = job.current["number"] if job.current else job.next_number
            if job.is_finished or name_of(pod) != pods.name(job, number):
                self.board.remove_pod(pod)

    def _waiting(self, job: Job, now: float) -> Waiting:
        failed = (each for each in job.attempts[-5:] if "started" not in each)
        return Waiting(
            key=job.key,
            pool=job.pool,
            user=job.spec.get("user", ""),
            since=job.spec["submitted"] + job.spec.get("index", 0) / 1e6,
            need=need_of(job.options, self.board.pool(job.pool)),
            seconds_left=job.seconds_left(now),
            avoid=frozenset(each["node"] for each in failed if now - each.get("ended", now) < _avoided_for(each)),
            can_move=job.options.may_rerun,
        )

    def _running(self, job: Job, now: float) -> Running:
        attempt = job.attempts[-1]
        return Running(
            key=job.key,
            pool=job.pool,
            user=job.spec.get("user", ""),
            need=need_of(job.options, self.board.pool(job.pool)),
            seconds_left=job.seconds_left(now),
            pod=attempt["pod"],
            node=attempt["node"],
            since=attempt["created"],
            borrowed=attempt["borrowed"],
            can_move=job.options.may_rerun,
        )

    def _report(self, reasons: dict[str, Wait]) -> float:
        """Returns when it wants to be called again."""
        if reasons == self._reported:
            return math.inf
        if (left := self._report_due - time.monotonic()) > 0:
            return left
        try:
            self._api.apply(waits.to_object(reasons))
            self._reported, self._report_due = reasons, time.monotonic() + _BETWEEN_REPORTS
        except FleetError as error:
            log.warning("%s", error)
        return math.inf

    def _fail(self, job: Job, message: str) -> None:
        self._finish(job, record.FAILED, message)

    def _finish(self, job: Job, state: str, message: str) -> None:
        self.board.write(job, lambda now: None if now.current else record.finished(now.status, state, message))


def _asked_to_give_back(number: int, job: Job) -> record.Status | None:
    is_it = job.current and job.current["number"] == number and "stopping" not in job.current
    return job.with_attempt(stopping=endings.GIVEN_BACK) if is_it else None


def _avoided_for(attempt: Attempt) -> float:
    """A node that was full for a moment is tried again soon, and one that could not start the job is not."""
    return _AVOIDED if attempt.get("reason") == endings.NOT_STARTED else _BUSY
