"""One thread's connection to the API server, with the kubelet's credential."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused

UNAUTHORIZED = 401
TIMEOUT_SECONDS = 5


def connect(kubeconfig: Path) -> KubeClient:
    return KubeClient(kubeconfig, TIMEOUT_SECONDS)


class Link:
    def __init__(self, kubeconfig: Path) -> None:
        self._kubeconfig = kubeconfig
        self._api: KubeClient | None = None

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Raises FleetError. The next request then reads the certificate again: k3s replaces it at each start."""
        try:
            self._api = self._api or connect(self._kubeconfig)
            return self._api.request(method, path, body)
        except FleetError as error:
            if not isinstance(error, ApiRefused) or error.code == UNAUTHORIZED:
                self._api = None
            raise

    def watch(self, path: str, **query: Any) -> Iterator[bytes]:
        """For use after a request has succeeded."""
        assert self._api
        return self._api.watch(path, 300, **query)
