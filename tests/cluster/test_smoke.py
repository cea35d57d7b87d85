"""`fleet smoke` on the real API server and scheduler. No VM boots: the tests write the status that KubeVirt would."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.probes import Settings, vms_path
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.run import CLASSES, LABEL, Smoke
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

from lab.control_plane import API
from lab.guest.kubevirt.components import definition
from lab.made_up import GPU, create, node, pod, quota

FOR_VMS, PODS, VMS = "vm.gpufleet.io/10de-2684", "/api/v1/namespaces/default/pods", vms_path("default")
READY = {"type": "Ready", "status": "True"}


@pytest.fixture(scope="module")
def plane_options():
    return {"controllers": (), "scheduler": True, "options": {API: {"disable-admission-plugins": "ServiceAccount"}}}


@pytest.fixture(scope="module")
def api(plane):
    plane.apply(*map(definition, ("KubeVirt", "VirtualMachineInstance")))
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.apply({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"}})
    rest = KubeClient(plane.kubeconfig)
    create(rest, node("vms", {FOR_VMS: 1}))
    return rest


class Played(KubeClient):
    """The API, with a step of the test's just before and just after each probe is made."""

    def __init__(self, api, made=None, before=None):
        self._api, self._made, self._before = api, made, before

    def pod_log(self, namespace, pod):
        return ""

    def request(self, method, path, body=None):
        real = method == "POST" and path in (PODS, VMS)
        if real and self._before:
            self._before()
        answer = self._api.request(method, path, body)
        if real and self._made:
            self._made(f"{path}/{answer['metadata']['name']}", answer)
        return answer


def smoke(api, name, seconds=60, namespace="default"):
    test, ended = Smoke(api, Settings(namespace, "image", "disk", seconds, 5)), []
    try:
        test.run(test.plan([name]), ended.append)
    finally:
        test.clean_up()
        for path in (PODS, VMS, CLASSES):
            assert api.request("GET", f"{path}?labelSelector={LABEL}")["items"] == []
    return [(each.result, each.code, each.detail) for each in ended]


def vm_gets(api, status):
    def made(path, vm):
        assert vm["spec"]["domain"]["devices"]["gpus"] == [{"name": "gpu", "deviceName": FOR_VMS}]
        assert api.request("GET", f"{CLASSES}/{vm['spec']['priorityClassName']}")["preemptionPolicy"] == "Never"
        api.request("PATCH", path, {"status": status})

    return Played(api, made)


def test_a_vm_that_runs_passes(api):
    status = {"phase": "Running", "nodeName": "vms", "conditions": [READY]}
    assert smoke(vm_gets(api, status), "vms") == [("passed", "", "It runs, with its card.")]


@pytest.mark.parametrize(("phase", "seconds", "code"), [("Failed", 60, "probe_failed"), ("Scheduled", 0, "timeout")])
def test_a_vm_that_does_not_fails_in_kubevirts_words(api, phase, seconds, code):
    status = {"phase": phase, "conditions": [{"type": "Synchronized", "status": "False", "message": "not viable"}]}
    ((result, found, detail),) = smoke(vm_gets(api, status), "vms", seconds)
    assert (result, found) == ("failed", code) and detail.endswith("not viable")


def test_an_interruption_just_after_the_vm_is_made_leaves_nothing(api):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        smoke(Played(api, interrupt), "vms")


def test_a_pod_of_low_priority_that_wins_the_race_keeps_its_card(plane, api):
    plane.kubectl("create", "priorityclass", "low", "--value=-10")
    create(api, node("raced", {GPU: 1}))
    tenant = pod("tenant", asks={GPU: 1}, phase="Pending", priorityClassName="low")

    def win():
        create(api, tenant)
        plane.kubectl("wait", "--for=condition=PodScheduled", "pod/tenant")

    assert smoke(Played(api, before=win), "raced") == [("skipped", "busy", "All 1 are in use.")]
    kept = api.request("GET", f"{PODS}/tenant")
    assert "deletionTimestamp" not in kept["metadata"]
    assert [each["type"] for each in kept["status"]["conditions"]] == ["PodScheduled"]


def test_a_refusal_is_a_failure_and_a_wrong_name_an_error(plane, api):
    plane.kubectl("create", "namespace", "full")
    full = quota("full", {"pods": 0})
    create(api, node("free", {GPU: 1}), full)
    used = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
    api.request("PATCH", "/api/v1/namespaces/full/resourcequotas/gpus/status", used)
    ((result, code, detail),) = smoke(api, "free", namespace="full")
    assert (result, code) == ("failed", "refused") and "quota" in detail
    with pytest.raises(FleetError, match="No node named 'fre'"):
        smoke(api, "fre")
    with pytest.raises(FleetError, match="no namespace absent"):
        smoke(api, "free", namespace="absent")
