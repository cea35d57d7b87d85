"""Follows the jobs on this machine's cards, and ends those that must go. It needs no API server."""

import logging
import math
import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..background import Background
from ..cluster.evictions import Evictions, Job, Termination
from ..detect.processes import Proc, Process
from .allocator import Allocator
from .pod_resources import Counts, PodResources, PodResourcesClient, for_containers, keys

log = logging.getLogger(__name__)

# Kubelet has no watch for this. It is asked more often the more the answer matters.
IDLE_SECONDS, UNANSWERED_SECONDS, LENT_SECONDS, LINGER_SECONDS, ALERT_SECONDS = 300, 30, 2, 0.5, 0.1
# After an allocation, or kubelet's start, how long it is asked at the shortest interval, and at the second.
ALERT_FOR, WARY_FOR = 2, 20
# How long the API server has to take an eviction, before the job is told to end from here.
API_PATIENCE_SECONDS = 2
# A pod's containers come and go.
REFRESH_SECONDS = 10
SANDBOX = "pause"


@dataclass
class _Watched:
    containers: list[int] = field(default_factory=list)
    """A pidfd for the first process of each."""
    found: float | None = None
    doomed: float | None = None
    warned: bool = False
    killed: float | None = None


class JobMonitor(Background):
    def __init__(
        self,
        plugin_dir: Path,
        proc: Proc,
        allocator: Allocator,
        evictions: Evictions,
        changed: Callable[[], None],
        counts: Counts = for_containers,
    ) -> None:
        super().__init__("jobs")
        self.pod_resources: PodResources | None = None
        self._client, self._allocator = PodResourcesClient(plugin_dir, proc, counts), allocator
        self._proc, self._evictions, self._changed = proc, evictions, changed
        self._pods: dict[int, str] | None = None
        self._terminations: Mapping[Job, Termination] = {}
        self._watched: dict[Job, _Watched] = {}
        self._exits: dict[Job, float] = {}
        self._expected = -math.inf
        self._interrupt = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def look(self) -> None:
        os.eventfd_write(self._interrupt, 1)

    def expect(self) -> None:
        """Kubelet has given out a card or has just started, and will list more pods in a moment."""
        self._expected = time.monotonic()
        self.look()

    def want(self, terminations: Mapping[Job, Termination]) -> None:
        if terminations != self._terminations:
            self._terminations = terminations
            self._evictions.want({job: termination for job, termination in terminations.items() if termination.reason})
            self.look()

    def _run(self) -> None:
        while not self._stopping:
            asked = time.monotonic()
            answered = self._client.refresh(self._allocator.promises()[1])
            self._publish()
            if answered and self._allocator.promises()[1]:
                self._allocator.settle(asked, keys(self._client.allocations))
            self._tend(time.monotonic())
            self._publish()
            self._sleep(self._interval(answered))
            self._publish()

    def _interval(self, answered: bool) -> float:
        now, held = time.monotonic(), self._client.allocations
        # Kubelet takes a moment to let go of a job that was killed.
        if any(one.doomed and now < (one.killed or now) + ALERT_FOR for one in self._watched.values()):
            return ALERT_SECONDS
        if now < self._expected + ALERT_FOR:
            return ALERT_SECONDS
        if answered and any(allocation.lingers for allocation in held):
            return LINGER_SECONDS
        if held or now < self._expected + WARY_FOR or self._allocator.promises()[1]:
            return LENT_SECONDS
        # A pod gets a card only through the allocator, which calls `expect`.
        return IDLE_SECONDS if answered else UNANSWERED_SECONDS

    def _publish(self) -> None:
        stopped = frozenset(
            job for job, watched in self._watched.items() if job.uid and watched.killed and not watched.containers
        )
        pod_resources = PodResources(self._client.allocations, dict(self._exits), stopped)
        if pod_resources != self.pod_resources:
            self.pod_resources = pod_resources
            self._changed()

    def _sleep(self, seconds: float) -> None:
        """The scheduler reuses a card the moment kubelet reports its job's end. A container's exit comes earlier."""
        sources = select.poll()
        for source in (self._interrupt, *(pidfd for watched in self._watched.values() for pidfd in watched.containers)):
            sources.register(source, select.POLLIN)
        ready = {source for source, _ in sources.poll(seconds * 1000)}
        if self._interrupt in ready:
            os.eventfd_read(self._interrupt)
        for job, watched in self._watched.items():
            for pidfd in ready.intersection(watched.containers):
                watched.containers.remove(pidfd)
                os.close(pidfd)
                self._exits[job] = time.monotonic()

    def _tend(self, now: float) -> None:
        terminations, self._pods = self._terminations, None
        for job in self._watched.keys() - terminations.keys():
            self._exits.pop(job, None)
            for pidfd in self._watched.pop(job).containers:
                os.close(pidfd)
        for job, termination in terminations.items():
            watched, deadline = self._watched.setdefault(job, _Watched()), termination.deadline
            if deadline is None:
                watched.doomed, watched.warned, watched.killed = None, False, None
            else:
                watched.doomed = watched.doomed or now
            overdue = deadline is not None and now >= deadline
            if watched.found is None or now > watched.found + REFRESH_SECONDS or (overdue and not watched.killed):
                members = self._find(job, watched, now)
                if overdue:
                    self._kill(job, watched, members, now)
            # A short grace time must not be over before the job has been told.
            patience = min(API_PATIENCE_SECONDS, (deadline - watched.doomed) / 2) if deadline and watched.doomed else 0
            unheard = watched.doomed and now > watched.doomed + patience and not self._evictions.taken(job)
            if unheard and not watched.warned and not watched.killed:
                watched.warned = True
                log.warning("the API server has not ended pod %s, so it is told to end from here", job)
                for process in _first(self._find(job, watched, now)):
                    if process.name != SANDBOX:
                        self._signal(process, signal.SIGTERM)

    def _kill(self, job: Job, watched: _Watched, members: list[Process], now: float) -> None:
        if members and not watched.killed:
            log.warning("pod %s has used up its grace time, and is killed", job)
        watched.killed = now  # Kubelet may start its sandbox again, but no container that has the card.
        for process in members:
            self._signal(process, signal.SIGKILL)

    def _find(self, job: Job, watched: _Watched, now: float) -> list[Process]:
        """Every process in the pod's cgroup. One look at /proc serves all the jobs of a round."""
        if self._pods is None:
            self._pods = {pid: self._proc.pod(pid) for pid in self._proc.pids()}
        pids = [pid for pid, pod in self._pods.items() if pod == job.uid] if job.uid else []
        members = [process for process in map(self._proc.identify, pids) if process and process.pod == job.uid]
        for pidfd in watched.containers:
            if select.select([pidfd], [], [], 0)[0]:
                self._exits[job] = now
            os.close(pidfd)
        watched.containers, watched.found = [], now
        for process in _first(members):
            with suppress(OSError):
                watched.containers.append(os.pidfd_open(process.pid))
        return members

    def _signal(self, process: Process, number: signal.Signals) -> None:
        """The descriptor is taken before the last look, so the signal cannot reach a pid that has been reused."""
        try:
            pidfd = os.pidfd_open(process.pid)
            try:
                if self._proc.pod(process.pid) == process.pod:
                    signal.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)
        except ProcessLookupError:
            pass
        except OSError as error:
            log.warning("process %d of pod %s cannot be signalled: %s", process.pid, process.pod, error.strerror)


def _first(members: list[Process]) -> list[Process]:
    pids = {process.pid for process in members}
    return [process for process in members if process.parent not in pids]
