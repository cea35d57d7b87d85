"""What admission does with pods that name a reservation."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations import index
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import CONFIG_MAPS
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import NAMESPACE
from ansible_collections.gpufleet.core.plugins.module_utils.service import reservations

from .conftest import GPU, LABEL, container, eventually, pod

RESERVED = "reserved.gpufleet.io/certainone"


@pytest.fixture
def team(world):
    name = world.namespace()
    world.reserve("CertainOne", [f"{world.node()}:0"], [name])
    return name


@pytest.mark.parametrize("label", ["CertainOne", "certainone"])
def test_a_claimants_every_container_asks_for_the_reserved_resource(world, team, label):
    wanted = pod(
        team,
        claim=label,
        containers=[{"name": "plain", "image": "job"}, container({GPU: 2, "cpu": "1"})],
        initContainers=[container({GPU: 1}, "init"), container({GPU: "1"}, "sidecar", restartPolicy="Always")],
    )
    spec = world.admitted(wanted)["spec"]
    assert [each["resources"] for each in spec["containers"] + spec["initContainers"]] == [
        {},
        *(
            {"limits": each, "requests": each}
            for each in ({RESERVED: "2", "cpu": "1"}, {RESERVED: "1"}, {RESERVED: "1"})
        ),
    ]


def test_other_pods_keep_the_ordinary_name(world, team):
    assert world.admitted(pod(team))["spec"]["containers"][0]["resources"]["limits"] == {GPU: "1"}
    assert not world.refusal(pod(team, {}, claim="CertainOne"))


def test_a_claimant_is_scheduled_only_where_the_reserved_resource_is(world, team):
    holder = world.node(capacity={RESERVED: "1"})
    first = world.api.create(pod(team, claim="CertainOne"))
    assert world.placement(first) == holder
    world.waits(world.api.create(pod(team, claim="CertainOne")), f"2 Insufficient {RESERVED}")


def test_refusals_give_the_reason(world, team):
    other = world.namespace()
    closed = f"The namespace {other} may not claim the GPU reservation certainone"
    cases = [
        (pod(team, claim="Nothing"), 'There is no GPU reservation "nothing"'),
        (pod(team, claim=""), 'There is no GPU reservation ""'),
        (pod(team, {"reserved.gpufleet.io/later": 1}), 'There is no GPU reservation "later"'),
        (pod(team, {"reserved.gpufleet.io/CertainOne": 1}), 'There is no GPU reservation "CertainOne"'),
        (pod(other, claim="CertainOne"), closed),
        (pod(other, {RESERVED: 1}), closed),
        (pod(other, {}, initContainers=[container({RESERVED: 1}, "init")]), closed),
        (pod(team, {"nvidia.com/mig-1g.5gb": 1}, "CertainOne"), "whole cards, and cannot give nvidia.com/mig-1g.5gb"),
        (pod(team, {"nvidia.com/gpu.shared": 1}, "CertainOne"), "whole cards, and cannot give nvidia.com/gpu.shared"),
    ]
    for wanted, reason in cases:
        assert reason in world.refusal(wanted)
    assert not world.refusal(pod(team, {RESERVED: 1}))


def test_admission_has_followed_when_a_change_returns(world, team):
    other = world.namespace()
    world.reserve("CertainOne", namespaces=[other])
    assert "may not claim" in world.refusal(pod(team, claim="CertainOne"))
    assert not world.refusal(pod(other, claim="CertainOne"))
    reservations.delete(world.ctx, "certainone", wait=0)
    assert "no GPU reservation" in world.refusal(pod(other, claim="CertainOne"))


def test_a_claimants_file_can_be_applied_again(world, team):
    wanted = pod(team, claim="CertainOne", tolerations=[{"key": "site", "operator": "Exists"}])
    for _ in range(2):
        world.plane.kubectl("apply", "-f", "-", input=json.dumps(wanted))
    found = world.api.get(collection_of(wanted), wanted["metadata"]["name"])
    assert found["spec"]["containers"][0]["resources"]["limits"] == {RESERVED: "1"}


def test_existing_pods_can_be_labelled_and_outlive_their_reservation(world, team):
    ordinary, claimant = world.api.create(pod(team)), world.api.create(pod(team, claim="CertainOne"))
    reservations.delete(world.ctx, "CertainOne", wait=0)
    for each in (ordinary, claimant):
        path = f"/api/v1/namespaces/{team}/pods/{each['metadata']['name']}"
        after = world.rest.request("PATCH", path, {"metadata": {"labels": {LABEL: "CertainOne", "new": "yes"}}})
        assert after["spec"]["containers"] == each["spec"]["containers"]


def test_without_the_index_only_claimants_are_stopped(world, team):
    world.api.delete(CONFIG_MAPS, index.NAME)
    try:
        eventually(lambda: world.refusal(pod(team, claim="CertainOne")))
        assert not world.refusal(pod(team))
    finally:
        metadata = {"name": index.NAME, "namespace": NAMESPACE}
        world.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    index.publish(world.store)
    assert not world.refusal(pod(team, claim="CertainOne"))
