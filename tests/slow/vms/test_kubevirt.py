"""The kubevirt role on lab hosts, with the stand-ins as real pods."""

import json

import pytest

from lab.system import wait_until
from tests.slow.vms.switching import SECOND


@pytest.fixture
def role(cluster, play, tmp_path):
    playbook = tmp_path / "kubevirt.yml"
    playbook.write_text(
        json.dumps([{"hosts": "all", "gather_facts": False, "become": True, "roles": ["gpufleet.core.kubevirt"]}])
    )
    return lambda hosts, enabled: play(playbook, hosts, extra_vars={"gpufleet_kubevirt": enabled})


def placed(cluster, component):
    pods = json.loads(cluster.kubectl("get", "pods", "-nkubevirt", f"-lkubevirt.io={component}", "-ojson").stdout)
    return {pod["spec"].get("nodeName"): pod["status"]["phase"] for pod in pods["items"]}


def test_site_deployed_kubevirt_with_the_nodes_cards_and_a_rerun_changes_nothing(cluster, role):
    resource = json.loads(cluster.kubectl("get", "kubevirt", "-nkubevirt", "kubevirt", "-ojson").stdout)
    assert resource["status"]["phase"] == "Deployed"
    assert resource["spec"]["configuration"]["permittedHostDevices"]["pciHostDevices"] == [
        {"pciVendorSelector": "10de:2684", "resourceName": "vm.gpufleet.io/10de-2684", "externalResourceProvider": True}
    ]
    assert list(placed(cluster, "virt-api")) == list(placed(cluster, "virt-controller")) == [cluster.hub]
    again = role(cluster.hosts, True)
    assert [counts["changed"] for counts in again.recap.values()] == [0, 0]


def test_an_owner_can_leave_kubevirt_out_and_let_it_back(cluster, node, role):
    node.switch(f"vfio --gpu {SECOND}")
    try:
        assert role([cluster.node], False).changes[cluster.node] == ["keep KubeVirt off this node"]
        wait_until(lambda: cluster.node not in placed(cluster, "virt-handler"), 300, "the handler to leave")
    finally:
        role([cluster.node], True)
        wait_until(lambda: placed(cluster, "virt-handler").get(cluster.node) == "Running", 300, "the handler to return")


def test_the_only_server_is_drained_and_keeps_kubevirt_running(cluster):
    try:
        cluster.lab.run(cluster.hub, "gpufleet node pause --evict --timeout 2m", timeout=300)
        assert placed(cluster, "virt-api") == placed(cluster, "virt-controller") == {cluster.hub: "Running"}
    finally:
        cluster.lab.run(cluster.hub, "gpufleet node resume")
