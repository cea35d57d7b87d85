"""For tests that play the API server."""

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import api
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import BINARY
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient


class Answering(KubeClient):
    """A client whose requests go to a function."""

    def __init__(self, request):
        self.request = request


def serve_on(monkeypatch, host, request):
    """Have that function answer whatever the host's code asks with a kubeconfig of k3s'."""
    host.on(f"{BINARY} kubectl", "{}")
    monkeypatch.setattr(api, "KubeClient", lambda *_: Answering(request))
