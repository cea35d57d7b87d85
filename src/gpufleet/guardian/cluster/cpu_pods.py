"""The pods on a lent node that ask for no card. They stay known while the API server is out of reach."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import ADMITS_LABEL

from .evictions import Job
from .link import Watch


class CpuPods:
    def __init__(self, node: str, kubeconfig: Path, last: Iterable[Sequence[str]], changed: Callable[[], None]) -> None:
        self.jobs = tuple(Job(*row) for row in last)
        self._changed = changed
        self._watch = Watch(kubeconfig, "/api/v1/pods", f"spec.nodeName={node}", self._see)
        self._following = False

    def follow(self) -> None:
        """Only for a lent node. On any other, such pods are the cluster's own business."""
        if not self._following:
            self._following = True
            self._watch.start()

    def stop(self) -> None:
        self._watch.stop()

    def _see(self, pods: list[Json] | None) -> None:
        if pods is None:
            return
        found = (pod["metadata"] for pod in pods if _is_cpu_pod(pod))
        if (jobs := tuple(sorted(Job(one["namespace"], one["name"], one["uid"]) for one in found))) != self.jobs:
            self.jobs = jobs
            self._changed()


def _is_cpu_pod(pod: Json) -> bool:
    """Admission makes just these pods depend on the owner's consent."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms") or ()
    marked = any(each["key"] == ADMITS_LABEL for term in terms for each in term.get("matchExpressions", ()))
    return marked and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
