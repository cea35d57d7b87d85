"""What `fleet smoke` tries on a node, and when it does not."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke import targets
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.targets import Target

from lab.made_up import GPU, container, node, pod

MIG, FOR_VMS = "nvidia.com/mig-1g.5gb", "vm.gpufleet.io/10de-2684"
NONE_LEFT = {"capacity": {GPU: 1}, "healthy": {GPU: 0}}


def with_vfio(capacity=None, kvm=True):
    made = node("n", capacity)
    cards = [{"address": "0000:41:00.0", "pci_id": "10de:2684", "mode": "vfio"}]
    made["metadata"]["annotations"]["gpufleet.io/passthrough"] = json.dumps({"version": 1, "kvm": kvm, "cards": cards})
    return made


def plan(found, pods=(), kubevirt=None):
    return [(each.resource, each.result, each.code) for each in targets.of_node(found, pods, kubevirt)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (None, "skipped", "no_gpu")),
        ({"capacity": {GPU: "1k"}, "taints": [{"key": GPU, "effect": "NoSchedule"}]}, (GPU, "planned", "")),
        ({"capacity": {GPU: 1}, "unschedulable": True}, (None, "skipped", "paused")),
        ({"capacity": {GPU: 1}, "ready": "Unknown"}, (None, "skipped", "offline")),
        ({"capacity": {GPU: 1}, "taints": [{"key": "team", "effect": "NoSchedule"}]}, (None, "skipped", "tainted")),
        (NONE_LEFT | {"cards": [{"state": "busy", "reason": "its owner"}]}, (GPU, "skipped", "busy")),
        (NONE_LEFT | {"cards": [{"exclusive": True}]}, (GPU, "skipped", "busy")),
        (NONE_LEFT | {"cards": [{"state": "busy"}, {"state": "failed"}]}, (GPU, "failed", "not_advertised")),
        ({"cards": [{"state": "free"}]}, (GPU, "failed", "not_advertised")),
        ({"labels": {"gpu.present": "true"}}, (GPU, "failed", "not_advertised")),
        (NONE_LEFT, (GPU, "failed", "not_advertised")),
    ],
)
def test_a_node(given, expected):
    assert plan(node("n", **given)) == [expected]


def test_each_kind_is_judged_by_what_the_scheduler_counts():
    starting = pod("job", "n", initContainers=[container("first", {GPU: 2})])
    assert plan(node("n", {GPU: 2, MIG: 7}), [starting]) == [(GPU, "skipped", "busy"), (MIG, "planned", "")]


def test_a_card_in_vfio_mode():
    assert plan(with_vfio({FOR_VMS: 1}), kubevirt={}) == [(FOR_VMS, "planned", "")]
    assert plan(with_vfio()) == [(FOR_VMS, "skipped", "no_kubevirt")]
    assert plan(with_vfio(), kubevirt={}) == [(FOR_VMS, "failed", "not_advertised")]
    assert plan(with_vfio({FOR_VMS: 1}, kvm=False), kubevirt={}) == [(FOR_VMS, "failed", "no_kvm")]
    theirs = "nvidia.com/AD102"
    assert plan(with_vfio({theirs: 1}), kubevirt={"10de:2684": theirs}) == [(theirs, "planned", "")]


def test_skipped_is_not_passed():
    passed, busy = Target("a", result="passed"), Target("b", result="skipped", code="busy")
    bare = Target("hub", result="skipped", code="no_gpu")
    assert "nothing is proven" in targets.shortfall([busy, bare], strict=False)
    assert not targets.shortfall([passed, busy], strict=False) and not targets.shortfall([passed, bare], strict=True)
    assert targets.shortfall([passed, busy], strict=True) == "Not all was tried on b."
