"""Runs on a lab host that is both server and GPU node, and prints the reservation benchmark's samples as JSON.

A pod's first instruction makes a file, whose time is on the clock that this program reads.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

GPU, PODS = "nvidia.com/gpu", "/api/v1/namespaces/default/pods"
CARDS, RUNS = 3, 10


class Node:
    def __init__(self, name: str, folder: Path) -> None:
        self._api = KubeClient(Path("/etc/rancher/k3s/k3s.yaml"))
        self._name, self._folder = name, folder

    def start(self, name: str, labels: dict[str, str] | None = None) -> float:
        """Seconds from its creation to its first instruction."""
        container = {
            "name": "main",
            "image": "localhost/busybox:lab",
            "command": ["sh", "-c", f"trap exit TERM; : >/notes/{name}; sleep 9999 & wait"],
            "resources": {"limits": {GPU: 1}},
            "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
        }
        spec = {"containers": [container], "volumes": [{"name": "notes", "hostPath": {"path": str(self._folder)}}]}
        note, created = self._folder / name, time.time()
        self._api.request("POST", PODS, {"metadata": {"name": name, "labels": labels}, "spec": spec})
        _until(note.exists)
        return note.stat().st_mtime - created

    def settle(self, pods: int) -> None:
        """Until just so many pods are there, all running, and every card is counted again."""

        def settled() -> bool:
            phases = [pod["status"]["phase"] for pod in self._api.request("GET", PODS)["items"]]
            counts = self._api.request("GET", f"/api/v1/nodes/{self._name}")["status"]["allocatable"]
            return phases == ["Running"] * pods and counts[GPU] == str(CARDS)

        _until(settled)

    def delete(self, name: str) -> None:
        self._api.request("DELETE", f"{PODS}/{name}")


def _until(condition: Callable[[], bool]) -> None:
    assert wait_until(condition, 120, 0.1), "a pod did not start or end in time"


def main(name: str) -> None:
    samples: dict[str, list[float]] = {"free": [], "evicting": []}
    with tempfile.TemporaryDirectory() as folder:
        node = Node(name, Path(folder))
        # With the unreserved cards taken, each borrower gets the reserved one.
        for card in range(1, CARDS):
            node.start(f"filler-{card}")
        for run in range(RUNS):
            node.settle(CARDS - 1)
            samples["free"].append(node.start(f"borrower-{run}"))
            node.settle(CARDS)
            samples["evicting"].append(node.start(f"claimant-{run}", {"gpufleet.io/reservation": "Bench"}))
            node.delete(f"claimant-{run}")
    print(json.dumps(samples))


if __name__ == "__main__":
    main(sys.argv[1])
