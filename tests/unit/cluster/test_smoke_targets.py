"""What `fleet smoke` and `sharing verify` try on a node, and when they do not."""

import json
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke import targets
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.targets import Target
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.verify import Trial

from lab.made_up import GPU, container, node, pod

MIG, FOR_VMS, CLAIM = "nvidia.com/mig-1g.5gb", "vm.gpufleet.io/10de-2684", "reserved.gpufleet.io/one"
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


def trial(found, pods=(), held=False):
    return Trial(SimpleNamespace(read=lambda *_: found, list=lambda *_, **__: pods), "default", "n", held)


@pytest.mark.parametrize(
    ("found", "pods", "cause"),
    [
        (node("n", {GPU: 1}), [pod("a", "n", initContainers=[container("first", {GPU: 1})])], "Other work has"),
        (node("n", {GPU: 1000}), [pod("a", "n", {GPU: "1e3"})], "Other work has"),
        (node("n", {GPU: 4, "pods": 1}), [pod("a", "n")], "room for no more pods"),
        (
            node("n", {GPU: 4, CLAIM: 1}, cards=[{"replicas": 4, "reservation": "one"}]),
            [pod("a", "n", {CLAIM: 1})],
            "Other work has",
        ),
        (node("n", {GPU: 1}, ready="Unknown"), [], "not ready"),
        (node("n", {GPU: 1}, taints=[{"key": "team", "effect": "NoSchedule"}]), [], "a taint"),
        (node("n", **NONE_LEFT, cards=[{"state": "busy"}]), [], "owner uses"),
    ],
)
def test_neither_tries_what_capacity_calls_unavailable(found, pods, cause):
    assert [result for _, result, _ in plan(found, pods)] == ["skipped"]
    with pytest.raises(FleetError, match=f"no free GPU to try.*{cause}"):
        trial(found, pods).counts()


def test_verify_takes_what_is_free_of_each_kind_and_an_upgrade_looks_past_its_own_hold():
    offered, pods = {GPU: 16384, MIG: 3, FOR_VMS: 1}, [pod("a", "n", {MIG: 1})]
    assert trial(node("n", offered), pods).counts() == {GPU: 4, MIG: 2}
    with pytest.raises(FleetError, match="Ask for fewer"):
        trial(node("n", offered), pods).counts(110)
    held = node(
        "n", {GPU: 2}, unschedulable=True, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    )
    assert (trial(held).free(), trial(held, held=True).free()) == ({}, {GPU: 2})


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
