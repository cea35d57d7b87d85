"""Asks the API server to end the jobs on cards that the owner wants back."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rest import CONFLICT, NOT_FOUND, Api, ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError

from .link import Link
from .offers import Job

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


def evict(api: Api, namespace: str, name: str, options: Mapping[str, object]) -> None:
    metadata = {"name": name, "namespace": namespace}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    api.request("POST", f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)


class Evictions:
    def __init__(self, node: str, kubeconfig: Path, announce: Callable[[str, str, str], None]) -> None:
        self.count = 0
        self._node, self._link, self._announce = node, Link(kubeconfig), announce
        self._deadlines: Mapping[Job, float] = {}
        self._taken: set[Job] = set()
        self._bell = threading.Event()
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="evictions", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        self._bell.set()

    def want(self, deadlines: Mapping[Job, float]) -> None:
        self._deadlines = deadlines
        self._bell.set()

    def taken(self, job: Job) -> bool:
        return job in self._taken

    def _run(self) -> None:
        while not self._stopping:
            self._bell.clear()
            deadlines = self._deadlines
            self._taken &= deadlines.keys()
            owed = [job for job in deadlines if job.name and job not in self._taken]
            for job in owed:
                try:
                    self._end(job, deadlines[job])
                except FleetError as error:
                    if not (isinstance(error, ApiRefused) and error.code in (NOT_FOUND, CONFLICT)):
                        continue  # Meanwhile the job is ended on this machine.
                self._taken.add(job)
            self._bell.wait(None if self._taken.issuperset(owed) else RETRY_SECONDS)

    def _end(self, job: Job, deadline: float) -> None:
        path = f"/api/v1/namespaces/{job.namespace}/pods/{job.name}"
        pod = self._link.request("GET", path)
        uid = pod["metadata"]["uid"]
        if pod["spec"].get("nodeName") != self._node or job.uid not in ("", uid):
            return
        # Never 0, which would drop the pod from the API while it still runs.
        grace = max(
            1, min(math.ceil(deadline - time.monotonic()), pod["spec"].get("terminationGracePeriodSeconds", 30))
        )
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": uid}}
        try:
            # An eviction marks the pod as disrupted, which a Job can be told not to count as a failure.
            evict(self._link, job.namespace, job.name, options)
        except ApiRefused:
            self._link.request("DELETE", path, {"apiVersion": "v1", "kind": "DeleteOptions", **options})
        self.count += 1
        message = f"pod {job} has {grace} s to end, because the machine's owner wants its GPU back"
        log.info("%s", message)
        self._announce("Warning", "JobEvicted", message)
