"""The stand-in for virt-controller, on a real control plane and scheduler."""

import pytest

from lab.control_plane import USUAL_CONTROLLERS
from lab.guest.k3s.kube import amount
from lab.guest.kubevirt.instances import GROUP, condition, phase_of
from lab.system import wait_until
from lab.vms import objects
from lab.vms.plane import NODE_LABELS, NODE_RESOURCES, PlaneKubeVirt

pytestmark = pytest.mark.slow
CARD = "vm.gpufleet.io/10de-2684"
SPACE = "/api/v1/namespaces/default"
VMS, VMIS = (f"{GROUP}/namespaces/default/virtualmachine{end}" for end in ("s", "instances"))


@pytest.fixture(scope="module")
def plane_options():
    return {"controllers": USUAL_CONTROLLERS, "scheduler": True}


@pytest.fixture(scope="module")
def api(plane):
    return plane.client("system:admin", "system:masters")


@pytest.fixture(scope="module")
def kubevirt(plane, api):
    room = {**NODE_RESOURCES, "cpu": "8", "memory": "64Gi", "pods": "50", CARD: "1"}
    node = {"metadata": {"name": "ws", "labels": NODE_LABELS}, "status": {"allocatable": room, "capacity": room}}
    api.call("POST", "/api/v1/nodes", node)
    api.call("PATCH", "/api/v1/nodes/ws", {"spec": {"taints": []}})
    with PlaneKubeVirt(plane) as running:
        yield running


def until(ready, what):
    wait_until(lambda: bool(ready()), 120, what)


def shows(api, name, word):
    until(lambda: api.call("GET", f"{VMS}/{name}").get("status", {}).get("printableStatus") == word, word)


def create(api, name, strategy="Once", **options):
    vm = objects.vm(name, **options)
    vm["spec"]["runStrategy"] = strategy
    vm["spec"]["template"]["spec"]["volumes"] = []
    api.call("POST", VMS, vm)


def test_a_vm_stays_off_after_its_guest_and_starts_again_only_through_halted(api, kubevirt):
    create(api, "one", memory="1Gi", card=CARD, terminationGracePeriodSeconds=120)
    kubevirt.boot("default", "one")
    shows(api, "one", "Running")
    pod = kubevirt.launcher("default", "one")["spec"]
    asked = pod["containers"][0]["resources"]["requests"]
    assert (pod["terminationGracePeriodSeconds"], asked[CARD], asked["cpu"]) == (150, "1", "100m")
    assert amount(asked["memory"]) == amount("2316Mi")

    create(api, "two", card=CARD)
    shows(api, "two", "ErrorUnschedulable")
    api.discard(f"{VMS}/two")
    until(lambda: not api.find(f"{VMS}/two"), "the waiting VM to go")

    kubevirt.power_off("default", "one")
    shows(api, "one", "Stopped")
    assert phase_of(api.find(f"{VMIS}/one")) == phase_of(kubevirt.launcher("default", "one")) == "Succeeded"
    api.call("PATCH", f"{VMS}/one", {"spec": {"runStrategy": "Halted"}})
    until(lambda: not api.find(f"{VMIS}/one"), "the instance to go")
    api.call("PATCH", f"{VMS}/one", {"spec": {"runStrategy": "Once"}})
    kubevirt.boot("default", "one")

    api.discard(f"{VMS}/one")
    shows(api, "one", "Terminating")
    until(lambda: "deletionTimestamp" in kubevirt.launcher("default", "one")["metadata"], "the pod's deletion")
    kubevirt.power_off("default", "one")
    until(lambda: not api.find(f"{VMS}/one"), "the VM to go")


@pytest.mark.parametrize(("strategy", "end"), [("Always", "Succeeded"), ("RerunOnFailure", "Failed")])
def test_some_strategies_start_another_instance(api, kubevirt, strategy, end):
    create(api, name := strategy.lower(), strategy)
    kubevirt.boot("default", name)
    first = api.call("GET", f"{VMIS}/{name}")["metadata"]["uid"]
    kubevirt.power_off("default", name, end)
    until(lambda: (vmi := api.find(f"{VMIS}/{name}")) and vmi["metadata"]["uid"] != first, "another instance")


def test_a_missing_claim_and_a_quota_show_in_the_conditions(api, kubevirt):
    api.call("POST", VMS, objects.vm("late"))
    shows(api, "late", "ErrorPvcNotFound")
    api.call("POST", f"{SPACE}/resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}})
    until(lambda: api.call("GET", f"{SPACE}/resourcequotas/none")["status"], "the quota to count")
    api.call("POST", f"{SPACE}/persistentvolumeclaims", objects.claim("late", "1Gi"))
    until(lambda: "quota" in condition(api.find(f"{VMS}/late"), "Synchronized").get("message", ""), "the refusal")
    assert phase_of(api.find(f"{VMIS}/late")) == "Pending"
    api.discard(f"{SPACE}/resourcequotas/none")
    until(lambda: phase_of(api.find(f"{VMIS}/late")) == "Scheduling", "the pod")
