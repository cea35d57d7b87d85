"""The GPU taint, and who tolerates it."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reconcile
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.taint import TAINT, TOLERATION
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import SERVER_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.service import taint

from .conftest import GPU, container, pod


def tainted(world):
    return set(taint.describe(world.ctx)["nodes"])


def test_gpu_nodes_are_tainted_also_later_and_only_our_taints_come_off(world):
    gpu, operators, theirs = world.node(), world.node(cards=0, capacity={GPU: "1"}), world.node()
    server, _ = world.node(labels={SERVER_LABEL: "true"}), world.node(cards=0)
    other = {"key": "site", "effect": "NoSchedule"}
    world.patch(theirs, {"spec": {"taints": [TAINT]}})
    world.patch(gpu, {"spec": {"taints": [other]}})
    planned = taint.switch(world.ctx, True, dry_run=True)
    assert tainted(world) == {theirs}
    assert taint.switch(world.ctx, True) == planned
    assert f"{server} is a server" in planned["warnings"][0]
    assert not taint.switch(world.ctx, True)["changed"]
    later = world.node()
    assert reconcile.follow_nodes(world.store) == [f"Taint {later}"]
    assert tainted(world) == {gpu, operators, theirs, later}
    taint.switch(world.ctx, False)
    assert tainted(world) == {theirs}
    assert world.api.get(NODES, gpu)["spec"]["taints"] == [other]
    assert reconcile.follow_nodes(world.store) == []


def test_only_pods_that_ask_for_a_gpu_get_onto_a_tainted_node(world):
    team = world.namespace()
    node = world.node(cordoned=True)
    taint.switch(world.ctx, True)
    world.patch(node, {"spec": {"unschedulable": False}})
    assert world.placement(world.api.create(pod(team))) == node
    world.waits(world.api.create(pod(team, {GPU: 0})), "untolerated taint")


@pytest.mark.parametrize("kind", ["nvidia.com/gpu.shared", "nvidia.com/mig-1g.5gb", "vm.gpufleet.io/10de-2684"])
def test_every_gpu_resource_brings_the_toleration_once(world, kind):
    first = world.admitted(pod("default", {}, initContainers=[container({kind: 1}, "init")]))
    again = world.admitted(pod("default", {kind: 1}, tolerations=first["spec"]["tolerations"]))
    assert again["spec"]["tolerations"].count(TOLERATION) == 1
    assert again["spec"]["tolerations"] == first["spec"]["tolerations"]
