"""A cluster with the hub's objects, and Nodes that the tests write."""

import itertools

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store, retrying
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings

from lab.system import wait_until

CLUSTER = {"url": "https://127.0.0.1:1", "version": "v1.36.5+k3s1", "ca_hash": "a" * 64}


class Fleet:
    def __init__(self, plane):
        self.plane, self.store, self.api = plane, Store(KubeClient(plane.kubeconfig)), KubeClient(plane.kubeconfig, 120)
        self.admin, self._numbers = Principal("admin", "root"), itertools.count(1)
        setup = Setup(self.store, self.admin)
        setup.want(Settings(True, 1, ["127.0.0.1:1"], "", "", False, 15, {}, 120), CLUSTER, {})
        setup.apply(120)
        self.hub_kubeconfig = plane.folder / "hub.kubeconfig"
        self.hub_kubeconfig.write_text(setup.kubeconfig())
        plane.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")

    def add_node(self, ready=True, labels=None, **registered):
        name = f"gpu-{next(self._numbers)}"
        self.store.save(Registration(name=name, **{"remote_admin": True, "host_key": "key", **registered}))
        retrying(lambda: roster.synchronise(self.store))

        def admitted():
            try:
                return self.api.request("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}})
            except ApiRefused as error:
                assert "regist" in error.message
            return False

        wait_until(admitted, 120, f"admission to know of {name}")
        self.set_ready(name, ready)
        return name

    def set_ready(self, name, ready):
        self.patch(name, {"status": {"conditions": [{"type": "Ready", "status": "True" if ready else "Unknown"}]}})

    def patch(self, name, change):
        return self.api.request("PATCH", f"/api/v1/nodes/{name}/status", change)

    def node(self, name):
        return self.api.request("GET", f"/api/v1/nodes/{name}")

    def add_pod(self, node, namespace="default", gpus=0, **metadata):
        """With no kubelet, an evicted pod stays terminating until `end_pod`."""
        container = {"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}
        spec = {"nodeName": node, "containers": [container], "automountServiceAccountToken": False}
        path = f"/api/v1/namespaces/{namespace}/pods"
        self.api.request("POST", path, {"metadata": {"name": node, **metadata}, "spec": spec})
        self.api.request("PATCH", f"{path}/{node}/status", {"status": {"phase": "Running"}})

    def end_pod(self, node, namespace="default"):
        self.api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{node}?gracePeriodSeconds=0")


@pytest.fixture(scope="module")
def fleet(plane):
    return Fleet(plane)
