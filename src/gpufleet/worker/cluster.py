"""The worker's way to the Kubernetes API."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rest import ApiUnreachable, Rest

if TYPE_CHECKING:
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store

LONGEST_OUTAGE = 120


class Cluster:
    """Outlives a restart of k3s, which takes the API away for a while and may renew the credential."""

    def __init__(self, kubeconfig: Path) -> None:
        self._kubeconfig = kubeconfig
        self._current = (kubeconfig.stat().st_mtime_ns, Rest(kubeconfig, 30))

    @property
    def rest(self) -> Rest:
        written = self._kubeconfig.stat().st_mtime_ns
        if written != self._current[0]:
            self._current = (written, Rest(self._kubeconfig, 30))
        return self._current[1]

    def request(self, method: str, path: str, body: object = None) -> Any:
        deadline = time.monotonic() + LONGEST_OUTAGE
        while True:
            try:
                return self.rest.request(method, path, body)
            except ApiUnreachable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(1)

    def store(self) -> "Store":
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.client import connect
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store

        return Store(connect(self._kubeconfig))
