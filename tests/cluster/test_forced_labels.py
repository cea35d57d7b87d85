"""Admission forces some labels at each write to a Node, and the hub may change none. It must still place holds."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.gpu_operator import fence
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.policy import served_version
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL

from lab.plane_hub import PlaneHub
from lab.system import wait_until


@pytest.fixture(scope="module")
def hub(plane):
    with PlaneHub(plane) as started:
        yield started


def lend(hub, name):
    hub.store.save(Registration(name=name, owner="admin", lent=True, stored=hub.store.get(Registration, name).stored))
    roster.synchronise(hub.store)


def fence_off(hub, _name):
    for each in fence.objects(served_version(hub.store.api), []):
        hub.store.api.apply(each)


@pytest.mark.parametrize(("name", "cause", "label"), [("a", lend, LENT_LABEL), ("b", fence_off, fence.OPERANDS)])
def test_the_hub_pauses_a_node_that_has_not_been_written_since_it_was_due_a_label(plane, hub, name, cause, label):
    admin, path = KubeClient(plane.kubeconfig, 120), f"/api/v1/nodes/{name}"
    hub.register(name)
    admin.request("POST", "/api/v1/nodes", {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    cause(hub, name)

    def forced():
        written = admin.request("PATCH", f"{path}?dryRun=All", {"metadata": {"annotations": {"a": "b"}}})
        return label in written["metadata"].get("labels", {})

    wait_until(forced, 120, "admission to force the label")
    answer = hub.post(f"/api/v1/nodes/{name}/pause", {})
    assert answer.status == 200, hub.log()
    assert admin.request("GET", path)["spec"]["unschedulable"]
    with pytest.raises(ApiRefused, match="may change no label"):
        KubeClient(hub.kubeconfig, 120).request("PATCH", path, {"metadata": {"labels": {label: "other"}}})
