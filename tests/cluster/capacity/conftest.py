import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.kube.rest import Rest


@pytest.fixture(scope="module")
def rest(plane):
    return Rest(plane.kubeconfig, timeout=120)
