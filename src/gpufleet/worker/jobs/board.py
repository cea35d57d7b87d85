"""What the leader knows of jobs, VMs, their pods, pools and nodes, and its one way to write a status."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.pool import is_pool
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import pod as pods
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import Job
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.stored import Stored
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Conflict, NotFound
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import is_ready
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import (
    NAMESPACES,
    NODES,
    PODS,
    collection,
    path_of,
)
from ansible_collections.gpufleet.core.plugins.module_utils.kube.watch import Watch

log = logging.getLogger(__name__)
S = TypeVar("S", bound=Stored)


class Board:
    """`changed` is called from the watches' threads, with the UID of the job that a change is about, if any."""

    def __init__(self, api: KubeClient, changed: Callable[[str], object]) -> None:
        self.api, self._lock = api, threading.Lock()
        self._jobs = _Mirror(api, Job.collection(), Job, lambda job: changed(job.uid if job else ""), self._lock)
        self._vms = _Mirror(api, Vm.collection(), Vm, lambda _: changed(""), self._lock)
        self._pods = _Mirror(api, PODS, _our_pod, lambda pod: changed(pods.owner(pod) if pod else ""), self._lock)
        self._pools = _Mirror(
            api, NAMESPACES, lambda each: each if is_pool(each) else None, lambda _: changed(""), self._lock
        )
        self._unready = _Mirror(api, NODES, lambda node: None if is_ready(node) else True, lambda _: None, self._lock)
        self._jobs.is_older = self._vms.is_older = lambda new, old: new.uid == old.uid and new.revision < old.revision
        self._mirrors = (self._jobs, self._vms, self._pods, self._pools, self._unready)

    def start(self) -> None:
        for mirror in self._mirrors:
            mirror.start()

    def stop(self) -> None:
        for mirror in self._mirrors:
            mirror.stop()

    @property
    def is_current(self) -> bool:
        return all(mirror.is_current for mirror in self._mirrors)

    def jobs(self) -> list[Job]:
        """Only those in pools: nowhere else do a pod's limits hold."""
        with self._lock:
            return [job for job in self._jobs.known.values() if job.pool in self._pools.known]

    def vms(self) -> list[Vm]:
        with self._lock:
            return [vm for vm in self._vms.known.values() if vm.pool in self._pools.known]

    def pods(self) -> dict[str, Json]:
        with self._lock:
            return dict(self._pods.known)

    def pool(self, name: str) -> Json | None:
        return self._pools.known.get(name)

    def job(self, seen: S) -> S | None:
        """As it is now."""
        found: S | None = self._known(seen).get(seen.key)
        return found if found and found.uid == seen.uid else None

    def pod(self, pool: str, name: str) -> Json | None:
        """The watch may not have shown a new one yet, so only the API server can say that there is none."""
        found: Json | None = self._pods.known.get(f"{pool}/{name}")
        return found or self.api.get(collection("v1", "Pod", pool), name)

    def silence(self, node: str) -> float:
        """For how long this worker has seen the node not Ready. After an outage of the servers it begins anew."""
        since = self._unready.since.get(node)
        return time.monotonic() - since if since and self._unready.is_current else 0

    def write(self, seen: S, change: Callable[[S], Any]) -> S | None:
        """The job or the VM with its new status. None if it is gone, or if `change` declines it as it is now."""
        job, path = self.job(seen), path_of(seen.stored)
        while job and job.uid == seen.uid and (status := change(job)) is not None:
            if status == job.status:
                return job
            try:
                written = self.api.request("PUT", f"{path}/status", {**job.stored, "status": status})
                return self.note(type(seen)(written))
            except Conflict:
                job = self.note(type(seen)(found)) if (found := self.api.get(path)) else None
            except NotFound:
                break
        return None

    def note(self, job: S) -> S:
        """So that the next round sees it, even if the watch is behind."""
        with self._lock:
            if (old := self.job(job)) and old.revision < job.revision:
                self._known(job)[job.key] = job
        return job

    def _known(self, like: Stored) -> dict[str, Any]:
        return (self._vms if isinstance(like, Vm) else self._jobs).known

    def remove_pod(self, pod: Json, at_once: bool = True) -> None:
        """Otherwise with its grace period. Nobody confirms an end on a silent node, and the pool's quota would wait."""
        metadata = pod["metadata"]
        try:
            options: Json = {"preconditions": {"uid": metadata["uid"]}}
            if at_once:
                options["gracePeriodSeconds"] = 0 if self.silence(pod["spec"].get("nodeName", "")) else 1
            self.api.delete(collection("v1", "Pod", metadata["namespace"]), metadata["name"], options)
        except Conflict:
            return


class _Mirror(Watch):
    def __init__(
        self,
        api: KubeClient,
        path: str,
        digest: Callable[[Json], Any],
        changed: Callable[[Any], object],
        lock: threading.Lock,
    ) -> None:
        super().__init__(api, path, digest, 300, "")
        self._changed, self._lock, self.is_current = changed, lock, False
        self.known: dict[str, Any] = {}
        self.since: dict[str, float] = {}
        self.is_older: Callable[[Any, Any], bool] = lambda new, old: False

    def on_list(self, found: dict[str, Any]) -> None:
        with self._lock:
            kept = self.since if self.is_current else {}
            self.known, self.since = found, {key: kept.get(key, time.monotonic()) for key in found}
            self.is_current = True
        self._changed(None)

    def on_change(self, key: str, value: Any) -> None:
        with self._lock:
            old = self.known.get(key)
            if value is None:
                self.known.pop(key, None)
                self.since.pop(key, None)
            elif not (old and self.is_older(value, old)):
                self.known[key] = value
                self.since.setdefault(key, time.monotonic())
        if value or old:
            self._changed(value or old)

    def on_failure(self, error: FleetError) -> None:
        self.is_current = False
        log.warning("%s", error)


def _our_pod(found: Json) -> Json | None:
    if not (pods.owner(found) or objects.owner(found)):
        return None
    found["metadata"].pop("managedFields", None)
    return found
