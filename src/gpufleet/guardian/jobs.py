"""Which pod has which card, from kubelet on this machine, and ending the jobs that must go. It needs no API server."""

import json
import logging
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from . import protocol
from .evictions import Evictions
from .ledger import Tenancy
from .offers import WHOLE_CARDS, Job
from .plugin import CHANNEL_OPTIONS
from .processes import Proc, Process

log = logging.getLogger(__name__)

CALL_SECONDS = 2
# Kubelet has no watch for this. It is asked more often the more the answer matters.
IDLE_SECONDS, LENT_SECONDS, ALERT_SECONDS = 30, 2, 0.25
# After an allocation, or kubelet's start, how long it is asked at those two shorter intervals.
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


class Jobs:
    def __init__(self, plugin_dir: Path, proc: Proc, evictions: Evictions, changed: Callable[[], None]) -> None:
        self.tenancy: Tenancy | None = None
        self._socket = plugin_dir.parent / "pod-resources" / protocol.KUBELET_SOCKET
        self._checkpoint = plugin_dir / "kubelet_internal_checkpoint"
        self._proc, self._evictions, self._changed = proc, evictions, changed
        self._channel: grpc.Channel | None = None
        self._orders: Mapping[Job, float | None] = {}
        self._watched: dict[Job, _Watched] = {}
        self._exits: dict[Job, float] = {}
        self._expected = -math.inf
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="jobs", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        os.eventfd_write(self._bell, 1)

    def expect(self) -> None:
        """Kubelet has given out a card or has just started, and will list more pods in a moment."""
        self._expected = time.monotonic()
        os.eventfd_write(self._bell, 1)

    def order(self, orders: Mapping[Job, float | None]) -> None:
        """The jobs on withheld cards, each with the time by which it must end, if it must."""
        if orders != self._orders:
            self._orders = orders
            self._evictions.want({job: deadline for job, deadline in orders.items() if deadline is not None})
            os.eventfd_write(self._bell, 1)

    def _run(self) -> None:
        jobs = self._ask()
        jobs = self._survivors() if jobs is None else jobs
        while not self._stopping:
            self._publish(jobs)
            self._tend(time.monotonic())
            self._publish(jobs)
            ending = any(watched.doomed and not watched.killed for watched in self._watched.values())
            waited = time.monotonic() - self._expected
            usual = LENT_SECONDS if jobs or waited < WARY_FOR else IDLE_SECONDS
            self._sleep(ALERT_SECONDS if ending or waited < ALERT_FOR else usual)
            self._publish(jobs)
            found = self._ask()
            jobs = jobs if found is None else found
        if self._channel:
            self._channel.close()

    def _publish(self, jobs: Mapping[str, tuple[Job, ...]]) -> None:
        stopped = frozenset(
            job for job, watched in self._watched.items() if job.uid and watched.killed and not watched.containers
        )
        tenancy = Tenancy(jobs, dict(self._exits), stopped)
        if tenancy != self.tenancy:
            self.tenancy = tenancy
            self._changed()

    def _sleep(self, seconds: float) -> None:
        """The scheduler reuses a card the moment kubelet reports its job's end. A container's exit comes earlier."""
        sources = select.poll()
        for source in (self._bell, *(pidfd for watched in self._watched.values() for pidfd in watched.containers)):
            sources.register(source, select.POLLIN)
        ready = {source for source, _ in sources.poll(seconds * 1000)}
        if self._bell in ready:
            os.eventfd_read(self._bell)
        for job, watched in self._watched.items():
            for pidfd in ready.intersection(watched.containers):
                watched.containers.remove(pidfd)
                os.close(pidfd)
                self._exits[job] = time.monotonic()

    def _tend(self, now: float) -> None:
        orders = self._orders
        for job in self._watched.keys() - orders.keys():
            self._exits.pop(job, None)
            for pidfd in self._watched.pop(job).containers:
                os.close(pidfd)
        for job, deadline in orders.items():
            watched = self._watched.setdefault(job, _Watched())
            if deadline is None:
                watched.doomed, watched.warned, watched.killed = None, False, None
            else:
                watched.doomed = watched.doomed or now
            overdue = deadline is not None and now >= deadline
            if watched.found is None or now > watched.found + REFRESH_SECONDS or (overdue and not watched.killed):
                members = self._find(job, watched, now)
                if overdue:
                    self._kill(job, watched, members, now)
            unheard = watched.doomed and now > watched.doomed + API_PATIENCE_SECONDS and not self._evictions.taken(job)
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
        """Every process in the pod's cgroup."""
        pids = [pid for pid in self._proc.pids() if self._proc.pod(pid) == job.uid] if job.uid else []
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

    def _ask(self) -> dict[str, tuple[Job, ...]] | None:
        """None while kubelet does not answer. Its containers run on, so the last answer stands."""
        self._channel = self._channel or grpc.insecure_channel(f"unix:{self._socket}", CHANNEL_OPTIONS)
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(protocol.LIST_PODS)
        try:
            answer = call(b"", timeout=CALL_SECONDS)
        except grpc.RpcError:
            self._channel.close()
            self._channel = None
            return None
        pods = {
            device: pod
            for pod in protocol.PodList.FromString(answer).pods
            for container in pod.containers
            for held in container.devices
            if held.resource == WHOLE_CARDS
            for device in held.ids
        }
        uids = self._uids() if pods else {}
        return {device: (Job(pod.namespace, pod.name, uids.get(device, "")),) for device, pod in pods.items()}

    def _uids(self) -> dict[str, str]:
        """The pod that last got each card. Kubelet's API leaves the UID out, and a cgroup has no other name."""
        try:
            entries = json.loads(self._checkpoint.read_bytes())["Data"]["PodDeviceEntries"] or []
            ours = [entry for entry in entries if entry["ResourceName"] == WHOLE_CARDS]
            return {device: entry["PodUID"] for entry in ours for ids in entry["DeviceIDs"].values() for device in ids}
        except (OSError, AttributeError, KeyError, TypeError, ValueError):
            return {}

    def _survivors(self) -> dict[str, tuple[Job, ...]]:
        """For a start while kubelet is down: the pods in its checkpoint that still have a process."""
        uids = self._uids()
        running = set(map(self._proc.pod, self._proc.pids())) if uids else set()
        return {device: (Job("", "", uid),) for device, uid in uids.items() if uid and uid in running}


def _first(members: list[Process]) -> list[Process]:
    pids = {process.pid for process in members}
    return [process for process in members if process.parent not in pids]
