"""Asks the API server to end the jobs on cards that the owner, a claimant or a new MIG layout needs."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, Conflict, NotFound
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import PODS
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.card_states import MOST_PODS

from ..background import Background
from . import link

log = logging.getLogger(__name__)

# The second is for a job that only its disruption budget may let go.
RETRY_SECONDS, BUDGET_SECONDS = 1, 5


@dataclass(frozen=True, order=True)
class Job:
    """A pod to which kubelet has given a device. Only its UID is known while kubelet does not list it."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else self.uid


@dataclass(frozen=True)
class Termination:
    """For a job whose devices will not be given out again. Without a reason, it is only watched for its end."""

    reason: str = ""
    deadline: float | None = None
    """When it is killed. Without one, it is only asked to go, within its disruption budget."""


class Announce(Protocol):
    def __call__(self, kind: str, reason: str, message: str, *, pod: Json | None = None) -> None: ...


class Evictions(Background):
    def __init__(self, node: str, kubeconfig: Path, announce: Announce, scheduler_told: Callable[[], None]) -> None:
        """`scheduler_told` returns once the Node no longer counts what has been withdrawn."""
        super().__init__("evictions")
        self.count = 0
        self._node, self._api, self._announce = node, link.connect(kubeconfig), announce
        self._scheduler_told = scheduler_told
        self._terminations: Mapping[Job, Termination] = {}
        self._taken: set[Job] = set()
        self._request: object = None
        self._for_layout: list[str] = []

    def want(self, terminations: Mapping[Job, Termination]) -> None:
        self._terminations = terminations
        self._wakeup.set()

    def for_layout(self, request: object) -> tuple[str, ...]:
        """The pods that have been evicted for a MIG layout, since the `request` for one last changed."""
        if request != self._request:
            self._request, self._for_layout = request, []
        return tuple(self._for_layout[:MOST_PODS])

    def taken(self, job: Job) -> bool:
        return job in self._taken

    def _run(self) -> None:
        while not self._stopping:
            self._wakeup.clear()
            terminations = self._terminations
            self._taken &= terminations.keys()
            owed = {job: termination for job, termination in terminations.items() if job not in self._taken}
            if owed:
                self._scheduler_told()
            for job, termination in owed.items():
                try:
                    if job in self._terminations:
                        self._end(job, termination)
                except FleetError as error:
                    if not isinstance(error, (NotFound, Conflict)):
                        continue  # Meanwhile a job with a deadline is ended on this machine.
                self._taken.add(job)
            left = [termination.deadline for job, termination in owed.items() if job not in self._taken]
            self._wakeup.wait(min((BUDGET_SECONDS if end is None else RETRY_SECONDS for end in left), default=None))

    def _end(self, job: Job, termination: Termination) -> None:
        pod = self._find(job)
        if pod is None or pod["spec"].get("nodeName") != self._node or job.uid not in ("", pod["metadata"]["uid"]):
            return
        namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        grace = pod["spec"].get("terminationGracePeriodSeconds", 30)
        if termination.deadline is not None:
            grace = min(grace, math.ceil(termination.deadline - time.monotonic()))
        # Never 0, which would drop the pod from the API while it still runs.
        options = {"gracePeriodSeconds": max(grace, 1), "preconditions": {"uid": uid}}
        try:
            # An eviction marks the pod as disrupted, which a Job can be told not to count as a failure.
            self._api.evict(namespace, name, options)
        except ApiRefused:
            if termination.deadline is None:
                raise
            body = {"apiVersion": "v1", "kind": "DeleteOptions", **options}
            self._api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{name}", body)
        self.count += 1
        if termination.deadline is None:
            self._for_layout.append(f"{namespace}/{name}")
        message = f"pod {namespace}/{name} has {max(grace, 1)} s to end, because {termination.reason}"
        log.info("%s", message)
        self._announce("Warning", "JobEvicted", message)
        self._announce("Warning", "GpuTakenBack", message, pod={"namespace": namespace, "name": name, "uid": uid})

    def _find(self, job: Job) -> Json | None:
        if job.name:
            return self._api.read(f"/api/v1/namespaces/{job.namespace}/pods/{job.name}")
        pods = self._api.list(PODS, fieldSelector=f"spec.nodeName={self._node}")
        return next((pod for pod in pods if pod["metadata"]["uid"] == job.uid), None)
