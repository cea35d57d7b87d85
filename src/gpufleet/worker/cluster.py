"""The worker's way to the Kubernetes API."""

import time
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.kube.lightkube_transport import LightkubeTransport
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.drain import LONGEST_OUTAGE


class Cluster(KubeClient):
    """Outlives a restart of k3s, which takes the API away for a while."""

    def __init__(self, kubeconfig: Path) -> None:
        super().__init__(kubeconfig, 30, transport=LightkubeTransport)
        self.store = Store(self)

    def request(self, method: str, path: str, body: object = None, content_type: str = "") -> Any:
        deadline = time.monotonic() + LONGEST_OUTAGE
        while True:
            try:
                return super().request(method, path, body, content_type)
            except ApiUnreachable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(1)
