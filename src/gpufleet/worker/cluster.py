"""The worker's way to the Kubernetes API."""

import time
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import connect
from ansible_collections.gpufleet.core.plugins.module_utils.kube.rest import ApiUnreachable, Rest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.drain import LONGEST_OUTAGE


class Cluster:
    """Outlives a restart of k3s, which takes the API away for a while and may renew the credential."""

    def __init__(self, kubeconfig: Path) -> None:
        self._kubeconfig = kubeconfig
        self._clients = self._connect()

    @property
    def rest(self) -> Rest:
        return self._current()[1]

    @property
    def store(self) -> Store:
        return self._current()[2]

    def request(self, method: str, path: str, body: object = None) -> Any:
        deadline = time.monotonic() + LONGEST_OUTAGE
        while True:
            try:
                return self.rest.request(method, path, body)
            except ApiUnreachable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(1)

    def _current(self) -> tuple[int, Rest, Store]:
        if self._kubeconfig.stat().st_mtime_ns != self._clients[0]:
            self._clients = self._connect()
        return self._clients

    def _connect(self) -> tuple[int, Rest, Store]:
        return self._kubeconfig.stat().st_mtime_ns, Rest(self._kubeconfig, 30), Store(connect(self._kubeconfig))
