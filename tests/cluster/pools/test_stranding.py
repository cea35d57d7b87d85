"""Whatever one pool runs, the real scheduler finds room for another's pods on the idle cards."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reconcile, spare
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.pool import ACCOUNTING
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, collection, collection_of

from .conftest import GPU, container, eventually, pod

CPU, MEMORY = {"cpu": "8"}, {"memory": "8Gi"}
SIDECAR = {"name": "sidecar", "restartPolicy": "Always"}
WHOLE_NODE = {
    "its cpus": {"limits": CPU},
    "its memory": {"limits": MEMORY},
    "its memory by a limit": {"containers": [container({}, resources={"limits": MEMORY, "requests": {"memory": 1}})]},
    "in an init container": {"limits": {}, "initContainers": [container(CPU, "init")]},
    "with a sidecar": {"limits": {"cpu": "1500m"}, "initContainers": [container({"cpu": "1500m"}, **SIDECAR)]},
    "as the pod's own": {"limits": {}, "resources": {"requests": CPU}},
    "claiming to take nothing": {"limits": {**CPU, **dict.fromkeys(spare.NAMES, 0)}},
    "its cpus with one card": {"limits": {GPU: 1, **CPU}},
    "its memory with one card": {"limits": {GPU: 1, **MEMORY}},
}


@pytest.fixture(scope="module")
def greedy(shared_world):
    return shared_world.pool({GPU: 100})


@pytest.fixture(scope="module")
def modest(shared_world):
    return shared_world.pool({GPU: 100})


def is_placed(world, made):
    """Once the scheduler has had its say."""
    found = eventually(lambda: world.api.get(collection_of(made), made["metadata"]["name"])["status"].get("conditions"))
    return found[0]["status"] == "True"


def fills(world, pool, node, cards):
    return all(world.placement(world.start(pod(pool))) == node for _ in range(cards))


@pytest.mark.parametrize("way", WHOLE_NODE)
def test_one_pod_cannot_take_a_node_from_its_idle_cards(world, greedy, modest, way):
    node = world.node(cards=4)
    world.waits(world.start(pod(greedy, **WHOLE_NODE[way])), f"Insufficient {spare.PREFIX}")
    assert fills(world, modest, node, 4)


@pytest.mark.parametrize(("each", "fitting"), [({"cpu": "1", "memory": "64Mi"}, 2), ({}, 2), ({"memory": "1Mi"}, 4)])
def test_nor_can_many(world, greedy, modest, each, fitting):
    node = world.node(cards=4, capacity={"pods": "8"})
    world.waits(world.start(pod(greedy, CPU)), "Insufficient")
    made = [world.start(pod(greedy, each)) for _ in range(8)]
    assert sum(is_placed(world, one) for one in made) == fitting
    assert fills(world, modest, node, 4)


def test_a_pod_with_one_card_may_take_all_that_the_others_can_do_without(world, greedy, modest):
    node = world.node(cards=4)
    assert world.placement(world.start(pod(greedy, {GPU: 1, "cpu": "7500m", "memory": "6Gi"}))) == node
    world.waits(world.start(pod(greedy, {"cpu": "300m"})), f"Insufficient {spare.PREFIX}extra-cpu")
    assert fills(world, modest, node, 3)


def test_a_node_without_cards_is_for_any_work_until_it_gets_some(world, greedy):
    node = world.node(cards=0)
    assert world.placement(world.start(pod(greedy, {**CPU, **MEMORY}))) == node
    status = world.patch(node, {"status": {"capacity": {GPU: "2"}}}, "/status")["status"]
    assert status["allocatable"][f"{spare.PREFIX}cardless-cpu"] == "2k"


@pytest.mark.parametrize("known", [{"cards": 4}, {"cards": 0, "labels": {f"{GPU}.count": "4"}, "capacity": {GPU: "4"}}])
def test_slices_and_a_plugins_absence_change_nothing_that_running_pods_have_asked_for(world, known):
    node = world.node(**known)

    def offers(amounts):
        found = world.patch(node, {"status": {"capacity": amounts}}, "/status")["status"]["allocatable"]
        return {name: found[name] for name in spare.NAMES}

    whole = offers({})
    assert whole[f"{spare.PREFIX}extra-cpu"] == "7420"
    assert offers({GPU: "32"}) == offers({GPU: "0", f"{GPU}.shared": "32"}) == offers({f"{GPU}.shared": "0"}) == whole
    assert offers({"nvidia.com/mig-1g.5gb": "7"})[f"{spare.PREFIX}extra-cpu"] == "6580"


def test_a_pod_cannot_hoard_the_resources_that_do_the_counting(world, greedy):
    hoard = dict.fromkeys(spare.NAMES, 1000)
    made = world.admitted(pod(greedy, containers=[container({GPU: 1, **hoard}), container(hoard, "second")]))
    assert spare.PREFIX not in str(made["spec"])
    cardless = world.pool({})
    assert "only a container with whole cards" in world.refusal(pod(cardless, {ACCOUNTING: "1M"}))
    assert "exceeded quota" in world.refusal(pod(cardless, {"devices.kubevirt.io/kvm": "1k"}))


def test_a_pod_cannot_repel_other_pools(world, greedy):
    def repelling(**more):
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, **more}
        return pod(greedy, {}, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})

    world.admitted(repelling())
    for more in ({"namespaceSelector": {}}, {"namespaces": ["other"]}):
        assert "anti-affinity" in world.refusal(repelling(**more))


def test_a_pod_may_shrink_in_place_but_not_grow(world, greedy):
    def sized(cpu):
        return {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": "8"}}}]}

    made = world.start(pod(greedy, containers=[{**sized("1")["containers"][0], "image": "job"}]))

    def resize(cpu):
        options = ("-n", greedy, "--subresource=resize", "-p", json.dumps({"spec": sized(cpu)}))
        return world.plane.kubectl("patch", "pod", made["metadata"]["name"], *options, check=False).stderr

    assert "cannot grow in place" in resize("8")
    assert resize("500m") == ""


def test_a_node_from_before_the_policy_gets_what_it_can_spare(world, modest):
    place = collection(f"admissionregistration.k8s.io/{world.version}", "MutatingAdmissionPolicyBinding")
    binding, node = world.api.get(place, "gpufleet-pool-spare"), world.node(cards=0)
    world.api.delete(place, "gpufleet-pool-spare")
    try:
        strip = {"status": {side: dict.fromkeys(spare.NAMES) for side in ("capacity", "allocatable")}}
        eventually(lambda: spare.is_lacking(world.patch(node, strip, "/status")))
    finally:
        world.api.create({**binding, "metadata": {"name": "gpufleet-pool-spare"}})
    reconcile.await_nodes(world.store, 120)
    assert not spare.is_lacking(world.api.get(NODES, node))
    assert world.placement(world.start(pod(modest, {}))) == node
