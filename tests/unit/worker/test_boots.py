"""A VM whose pod does not start."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration.lost_volumes import MARK
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.kubevirt_names import COMPONENT_LABEL, KVM

from gpufleet.worker.jobs import boots


@pytest.mark.parametrize(
    ("spec", "notes", "said", "again"),
    [
        ({"storageClassName": "local-path"}, {}, "Its pod did not start.", True),
        ({}, {}, "no default StorageClass", False),
        ({"volumeName": "pv"}, {MARK: "{}"}, "only if its disk is still there", False),
    ],
)
def test_the_card_is_given_up_with_the_cause_and_tried_again_only_if_that_can_help(
    monkeypatch, spec, notes, said, again
):
    vm = Vm({**Vm.wanted("a", "box", {}), "status": {"attempt": {"node": "n"}}})
    found = {objects.claims("a"): {"metadata": {"annotations": notes}, "spec": spec}}
    api = SimpleNamespace(get=lambda path, name: found.get(path))
    steps = boots.Boots(SimpleNamespace(api=api, silence=lambda node: 0, write=lambda vm, change: vm))
    pod = {"metadata": {"labels": {COMPONENT_LABEL: "virt-launcher"}}, "spec": {"nodeName": "n"}}
    monkeypatch.setattr(boots, "time", SimpleNamespace(monotonic=iter([0, 3600]).__next__))
    assert steps.advance(vm, [pod], None) is None
    ending = steps.advance(vm, [pod], None)
    assert (said in ending.message, ending.again) == (True, again)


@pytest.mark.parametrize(("is_launcher", "kvm", "ends"), [(False, "0", True), (True, "1k", True), (True, "0", False)])
def test_one_whose_node_is_paused_or_reclaimed_meanwhile_soon_waits_again(monkeypatch, is_launcher, kvm, ends):
    vm = Vm({**Vm.wanted("a", "box", {}), "status": {"attempt": {"node": "n"}}})
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    pod = {"metadata": {"labels": {COMPONENT_LABEL: "virt-launcher" * is_launcher}}, "spec": {}, "status": status}
    found = {NODES: {"metadata": {}, "status": {"allocatable": {KVM: kvm}}}}
    api = SimpleNamespace(get=lambda path, name: found.get(path))
    steps = boots.Boots(SimpleNamespace(api=api, silence=lambda _: 0, write=lambda *_: vm, pod=lambda *_: pod))
    monkeypatch.setattr(boots, "time", SimpleNamespace(monotonic=iter([0, 40]).__next__))
    assert steps.advance(vm, [pod], None) is None
    ending = steps.advance(vm, [pod], None)
    assert (ending and (ending.again, ending.is_fault)) == ((True, False) if ends else None)


@pytest.mark.parametrize("component", ["virt-launcher", ""])
@pytest.mark.parametrize(("reason", "counts"), [("UnexpectedAdmissionError", False), ("Evicted", True)])
def test_a_card_that_is_gone_when_its_pod_comes_uses_up_none_of_its_tries(component, reason, counts):
    vm = Vm({**Vm.wanted("a", "box", {}), "status": {"attempt": {"node": "n"}}})
    pod = {"metadata": {"labels": {COMPONENT_LABEL: component}}, "status": {"phase": "Failed", "reason": reason}}
    board = SimpleNamespace(api=SimpleNamespace(get=lambda *_: None), pod=lambda *_: pod)
    ending = boots.Boots(board).advance(vm, [pod], None)
    assert (ending.again, ending.is_fault) == (True, counts)
