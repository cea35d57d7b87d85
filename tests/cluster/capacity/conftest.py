import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient


@pytest.fixture(scope="module")
def rest(plane):
    return KubeClient(plane.kubeconfig, timeout=120)
