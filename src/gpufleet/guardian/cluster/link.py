"""The guardian's way to the API server, with the kubelet's credential."""

from collections.abc import Callable
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Forbidden, NotFound
from ansible_collections.gpufleet.core.plugins.module_utils.kube.watch import Informer

TIMEOUT_SECONDS = 5


def connect(kubeconfig: Path) -> KubeClient:
    return KubeClient(kubeconfig, TIMEOUT_SECONDS, lazy=True)


class Watch(Informer):
    """While nothing changes, it costs a request every five minutes."""

    last_retry_if_absent = 30

    def __init__(self, kubeconfig: Path, path: str, fields: str, deliver: Callable[[list[Json] | None], None]) -> None:
        """`deliver` gets all the objects each time, or None if that is forbidden."""
        super().__init__(connect(kubeconfig), path, deliver, fields=fields)
        self._deliver = deliver

    def on_failure(self, error: FleetError) -> None:
        """The Node's controller reports an API server that is out of reach."""
        if isinstance(error, Forbidden | NotFound):
            self._deliver([] if isinstance(error, NotFound) else None)
