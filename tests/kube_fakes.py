"""For tests that play the API server."""

from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient


class Answering(KubeClient):
    """A client whose requests go to a function."""

    def __init__(self, request):
        self.request = request
