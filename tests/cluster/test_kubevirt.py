"""The kubevirt module on a real control plane. A thread plays the kubelets, and runs the stand-in operator."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.holds import node_drain
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt import (
    install,
    nodes,
    release,
    removal,
    resource,
    settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt.cards import follow_cards
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt.run import run
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import steps as rollout
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import download
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import (
    dig,
    has_condition,
    is_ready,
)
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, collection
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, kubevirt_handlers, kubevirt_names
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

from lab.control_plane import USUAL_CONTROLLERS
from lab.guest.k3s import kube
from lab.guest.kubevirt import components, placement, rights
from lab.guest.kubevirt.leading import leader
from lab.guest.kubevirt.operator import Operator
from lab.standins import kubevirt as standin
from lab.system import wait_until
from tests.cluster import snapshots
from tests.cluster.virt_api import client_as, start_vm, virt_api

EXAMPLES = Path(__file__).parents[2] / "examples"
OLD, NEW = standin.VERSIONS
PATIENCE = 240
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "Present", "effect": "NoSchedule"}
SERVER_TAINT = {"key": placement.CONTROL_PLANE, "effect": "PreferNoSchedule"}
DEFAULT_PODS = "/api/v1/namespaces/default/pods"
THEIRS = {"pciVendorSelector": "8086:6F54", "resourceName": "example.org/qat"}


@pytest.fixture(scope="module")
def plane_options():
    return {
        "controllers": (*USUAL_CONTROLLERS, "deployment", "replicaset", "daemonset", "disruption"),
        "scheduler": True,
    }


def real_definition():
    folder = os.environ.get("GPUFLEET_UPSTREAM")
    return folder and yaml.load(Path(folder, "kubevirt-crd.yaml").read_bytes(), yaml.CSafeLoader)


class Fleet:
    def __init__(self, plane, www):
        self.plane, self.www = plane, www
        self.api = KubeClient(plane.kubeconfig, 60)
        self.digests = standin.publish(www, real_definition())
        self.off, self.crashing = set(), set()
        self.add_node("hub", {placement.CONTROL_PLANE: "true"})
        self.add_node("ws")
        self.report("ws", "10de:2684")

    def add_node(self, name, labels=None):
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", **(labels or {})}
        self.api.request("POST", NODES, {"metadata": {"name": name, "labels": labels}})
        self.power(name, True)

    def power(self, name, on, tainted=True):
        """As the node lifecycle controller would write it."""
        (self.off.discard if on else self.off.add)(name)
        ready = {"type": "Ready", "status": "True" if on else "Unknown"}
        status = {"conditions": [ready], "allocatable": {"pods": "50"}, "capacity": {"pods": "50"}}
        self.api.request("PATCH", f"{NODES}/{name}/status", {"status": status})
        taints = [GPU_TAINT] * (name != "hub") + [UNREACHABLE] * (tainted and not on)
        self.api.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": taints}})

    def report(self, name, *pci_ids, mode="nvidia"):
        cards = [{"address": f"0000:4{n}:00.0", "pci_id": each, "mode": mode} for n, each in enumerate(pci_ids)]
        text = passthrough_states.text({"iommu": True, "kvm": True, "cards": cards})
        patch = {"metadata": {"annotations": {passthrough_states.ANNOTATION: text}}}
        self.api.request("PATCH", f"{NODES}/{name}", patch)

    def converge(self, version=NEW, check_mode=False, **values):
        usual = {"state": "present", "mirror": f"file://{self.www}/kubevirt", "sha256": self.digests.get(version)}
        values = {**usual, "version": version, "registry": "", "spec": {}, "timeout": PATIENCE, **values}
        return run(self.api, download.fetch, settings.read(values), check_mode, lambda *_, **__: None)

    @property
    def resource(self):
        return self.api.get(kubevirt_names.RESOURCE_PATH)

    @property
    def permitted(self):
        return dig(self.resource, "spec", "configuration", "permittedHostDevices", "pciHostDevices")

    def placed(self, component):
        pods = self.api.list_if_served(f"{kubevirt_names.PODS_PATH}?labelSelector=kubevirt.io={component}")
        return sorted(pod["spec"].get("nodeName", "") for pod in pods)

    def serve(self, stop, webhook):
        client = client_as(self.plane, rights.OPERATOR)
        while not stop.wait(0.1):
            with suppress(ApiRefused, kube.ApiError):
                pods = self.api.list_if_served(kubevirt_names.PODS_PATH)
                for pod in pods:
                    self._run(pod)
                if acting := leader(pods, "virt-operator"):
                    Operator(client, release.operator_image({"spec": {"template": acting}}), webhook).sync()

    def pods_on(self, node):
        found = self.api.list_if_served(f"{kubevirt_names.PODS_PATH}?fieldSelector=spec.nodeName={node}")
        return {pod["metadata"]["name"]: pod for pod in found}

    def follow(self):
        """As the worker does when a Node changes."""
        return kubevirt_handlers.follow_handlers(self.api, self.api.list_if_served(NODES))

    def has_virt_api(self):
        pods = self.api.list_if_served(f"{kubevirt_names.PODS_PATH}?labelSelector=kubevirt.io=virt-api")
        return any(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods)

    def _run(self, pod):
        node, path = pod["spec"].get("nodeName"), f"{kubevirt_names.PODS_PATH}/{pod['metadata']['name']}"
        ready = (pod["metadata"]["labels"].get("kubevirt.io"), node) not in self.crashing
        if not node or node in self.off:
            return
        if "deletionTimestamp" in pod["metadata"]:
            self.api.request("DELETE", path, {"gracePeriodSeconds": 0})
        elif pod["status"]["phase"] != "Running" or is_ready(pod) != ready:
            state = {"running": {}} if ready else {"waiting": {"reason": "CrashLoopBackOff"}}
            container = {"name": pod["spec"]["containers"][0]["name"], "ready": ready, "state": state}
            conditions = [{"type": "Ready", "status": str(ready)}]
            status = {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}
            self.api.request("PATCH", f"{path}/status", {"status": status})


@pytest.fixture(scope="module")
def fleet(plane, tmp_path_factory):
    made, stop = Fleet(plane, tmp_path_factory.mktemp("www")), threading.Event()
    with virt_api(plane, made.has_virt_api) as webhook, pytest.MonkeyPatch.context() as patch:
        thread = threading.Thread(target=made.serve, args=(stop, webhook))
        thread.start()
        patch.setattr(install, "POLL_SECONDS", 0.2)
        patch.setattr(removal, "POLL_SECONDS", 0.2)
        yield made
        stop.set()
        thread.join()


def until(condition, what):
    wait_until(lambda: bool(condition()), PATIENCE, what)


def end_vms(fleet):
    fleet.api.request("DELETE", DEFAULT_PODS, {"gracePeriodSeconds": 0})
    fleet.api.request("DELETE", "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances")


def forget(fleet, *gone):
    def drop_pods(node):
        path = f"{kubevirt_names.PODS_PATH}?fieldSelector=spec.nodeName={node}"
        return fleet.api.request("DELETE", path, {"gracePeriodSeconds": 0})["items"]

    for name in gone:
        fleet.api.request("DELETE", f"{NODES}/{name}")
    for name in gone:
        until(lambda name=name: not drop_pods(name), "its pods to go")


def earlier_resource():
    """As gpufleet 0.1.0 stored it."""

    def place(label, operator, taint):
        tolerations = [{"key": taint, "operator": "Exists", "effect": "NoSchedule"}]
        affinity = placement.required([{"key": label, "operator": operator}])
        return {"nodePlacement": {"affinity": affinity, "tolerations": tolerations}}

    spec = {
        "uninstallStrategy": "BlockUninstallIfWorkloadsExist",
        "infra": place(placement.CONTROL_PLANE, "Exists", placement.CONTROL_PLANE),
        "workloads": place(kubevirt_names.LEFT_OUT_LABEL, "DoesNotExist", GPU_TAINT["key"]),
    }
    return resource.wanted({}) | {"spec": spec}


def refused(fleet, **values):
    with pytest.raises(Refused) as caught:
        fleet.converge(**values)
    return caught.value


# These follow one KubeVirt from before its install to after its removal, so they run in order.


def test_someone_elses_kubevirt_is_left_alone(fleet, plane):
    plane.apply(components.definition("KubeVirt"))
    try:
        result = fleet.converge()
        assert not result["changed"] and "did not install" in result["warnings"][0]
        assert refused(fleet, state="absent").problems[0].code == "kubevirt_foreign"
        assert not fleet.api.get(kubevirt_names.NAMESPACE_PATH)
    finally:
        plane.kubectl("delete", "crd", "kubevirts.kubevirt.io")


def test_a_manifest_with_another_digest_changes_nothing(fleet):
    with pytest.raises(FleetError, match="was not used"):
        fleet.converge(sha256="0" * 64)
    assert not fleet.api.get(kubevirt_names.NAMESPACE_PATH)


def test_check_install_check_install(fleet):
    before = snapshots.take(fleet.api)
    foreseen = fleet.converge(OLD, check_mode=True)
    assert snapshots.take(fleet.api) == before
    done = fleet.converge(OLD)
    made = snapshots.take(fleet.api).keys() - before.keys()
    shown = {each["after_header"]: each["after"] for each in foreseen["diff"][1:]}
    assert {"Deployment kubevirt/virt-operator", "NetworkPolicy kubevirt/gpufleet-virt-handler"} < shown.keys() <= made
    assert "vm.gpufleet.io/10de-2684" in shown["KubeVirt kubevirt/kubevirt"]
    assert done["changes"] == foreseen["changes"] != [] and done["deployed"] and not done["warnings"]
    assert fleet.permitted == [
        {"pciVendorSelector": "10de:2684", "resourceName": "vm.gpufleet.io/10de-2684", "externalResourceProvider": True}
    ]
    assert fleet.placed("virt-api") == fleet.placed("virt-controller") == ["hub", "hub"]
    assert fleet.placed("virt-handler") == ["hub", "ws"]
    for check_mode in (True, False):
        again = fleet.converge(OLD, check_mode, mirror="file:///nothing-is-downloaded")
        assert (again["changed"], again["deployed"]) == (False, True)


def test_our_resource_passes_the_real_schema_strictly(fleet, plane, upstream):
    def judged(found):
        command = ("apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-f-")
        return plane.kubectl(*command, input=json.dumps(found), check=False)

    ours = resource.wanted(
        {"configuration": {"permittedHostDevices": {"pciHostDevices": fleet.permitted}}},
        nodes=[{"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}],
    )
    assert judged(ours).returncode == 0
    assert "permitted" in judged(resource.wanted({"configuration": {"permitted": {}}})).stderr
    assert "featureGate" in str(refused(fleet, version=OLD, spec={"configuration": {"featureGate": ["Snapshot"]}}))


def test_the_example_job_is_valid(plane):
    plane.kubectl("create", "--dry-run=server", "--validate=strict", "-f", str(EXAMPLES / "gpu-job.yaml"))


def test_cards_follow_the_nodes_and_others_entries_stay(fleet):
    devices = {"permittedHostDevices": {"pciHostDevices": [THEIRS, *fleet.permitted]}}
    fleet.api.request("PATCH", kubevirt_names.RESOURCE_PATH, {"spec": {"configuration": devices}})
    fleet.report("ws", "10de:20b0", "8086:1234")
    expected = ["stop permitting vm.gpufleet.io/10de-2684", "permit vm.gpufleet.io/10de-20b0 for VMs"]
    assert follow_cards(fleet.api) == expected
    assert follow_cards(fleet.api) == []
    assert [each["pciVendorSelector"] for each in fleet.permitted] == ["8086:6F54", "10de:20b0"]


def test_a_setting_comes_and_goes_without_touching_the_cards(fleet):
    before = fleet.permitted
    spec = {"configuration": {"developerConfiguration": {"featureGates": ["HostDevices"]}}}
    assert fleet.converge(OLD, spec=spec)["changes"] == ["update the KubeVirt resource"]
    assert "HostDevices" in json.dumps(fleet.resource["spec"])
    assert fleet.converge(OLD)["deployed"]
    assert "featureGates" not in json.dumps(fleet.resource["spec"]) and fleet.permitted == before


def test_a_deleted_part_of_the_operator_comes_back(fleet):
    path = "/apis/scheduling.k8s.io/v1/priorityclasses/kubevirt-cluster-critical"
    fleet.api.request("DELETE", path)
    assert fleet.converge(OLD)["changed"] and fleet.api.get(path)


def test_an_owner_keeps_the_handler_away_with_the_nodes_own_credential(fleet, plane):
    own = KubeClient(plane.kubeconfig_for("system:node:ws", "system:nodes"))
    metadata = {"name": "vm", "labels": {"kubevirt.io": "virt-launcher"}, "annotations": {"kubevirt.io/domain": "win"}}
    launcher = {"metadata": metadata, "spec": {"nodeName": "ws", "containers": [{"name": "c", "image": "i"}]}}
    fleet.api.request("POST", "/api/v1/namespaces/default/pods", launcher)
    with pytest.raises(Refused, match="default/win"):
        nodes.choose(own, "ws", False, "owner")
    fleet.api.request("DELETE", "/api/v1/namespaces/default/pods/vm", {"gracePeriodSeconds": 0})

    assert nodes.choose(own, "ws", False, "owner")[0]
    until(lambda: fleet.placed("virt-handler") == ["hub"], "the handler to leave")
    assert nodes.choose(own, "ws", False, "owner") == nodes.choose(own, "ws", False, "operator") == ([], [])
    changes, warnings = nodes.choose(own, "ws", True, "operator")
    assert not changes and "its owner has left KubeVirt out" in warnings[0]
    assert nodes.choose(own, "ws", True, "owner")[0]
    until(lambda: fleet.placed("virt-handler") == ["hub", "ws"], "the handler to return")


def test_a_lent_node_has_a_handler_only_while_it_lends_a_card_to_vms_or_runs_one(fleet, plane):
    def has_handler():
        return "home" in fleet.placed("virt-handler")

    # The DaemonSet controller takes Nodes in order, so the second's handler shows that it has judged the first.
    fleet.add_node("home", {LENT_LABEL: "true"})
    fleet.add_node("later")
    try:
        fleet.report("home", "10de:20b0")
        until(lambda: "later" in fleet.placed("virt-handler"), "a handler on the node that is not lent")
        assert fleet.follow() == [] and not fleet.pods_on("home")
        own = KubeClient(plane.kubeconfig_for("system:node:home", "system:nodes"))
        with pytest.raises(ApiRefused, match="not allowed to modify labels"):
            own.request(
                "PATCH",
                f"{NODES}/home",
                {"metadata": {"labels": {kubevirt_names.VM_CARDS_LABEL: "true"}}},
            )
        assert kubevirt_handlers.comes_with_a_card(own, own.request("GET", f"{NODES}/home"))

        fleet.report("home", "10de:20b0", mode="vfio")
        assert (fleet.follow(), fleet.follow()) == (["let virt-handler run on home"], [])
        until(has_handler, "the handler to arrive")
        start_vm(fleet.api, "small", "home")
        fleet.report("home", "10de:20b0")
        assert fleet.follow() == []
        end_vms(fleet)
        assert fleet.follow() == ["take virt-handler off home"]
        until(lambda: not has_handler(), "the handler to leave")
    finally:
        forget(fleet, "home", "later")


def test_a_resource_from_before_the_safe_defaults_is_mended_and_a_running_vm_keeps_its_handler(fleet):
    def holders(node):
        return {pod["spec"]["serviceAccountName"] for pod in fleet.pods_on(node).values()}

    fleet.add_node("idle", {LENT_LABEL: "true"})
    fleet.add_node("busy", {LENT_LABEL: "true"})
    try:
        fleet.api.request("PATCH", f"{NODES}/idle", {"spec": {"taints": None}})
        # So that the scheduler's choice for virt-template does not depend on chance.
        fleet.api.request("PATCH", f"{NODES}/hub", {"spec": {"taints": [SERVER_TAINT]}})
        fleet.api.apply(earlier_resource())
        fleet.api.delete(
            collection("networking.k8s.io/v1", "NetworkPolicy", kubevirt_names.NAMESPACE), "gpufleet-virt-handler"
        )
        until(lambda: rights.TEMPLATE_CONTROLLER in holders("idle"), "virt-template on the lent node")
        until(lambda: holders("busy") == {rights.HANDLER} <= holders("idle"), "a handler on each")
        start_vm(fleet.api, "small", "busy")

        expected = [
            "let virt-handler run on busy",
            "admit only virt-api to the handlers' consoles",
            "update the KubeVirt resource",
        ]
        assert fleet.converge(OLD, check_mode=True)["changes"] == expected
        assert fleet.converge(OLD)["changes"] == expected
        until(lambda: (holders("idle"), holders("busy")) == (set(), {rights.HANDLER}), "the lent nodes to be cleared")
        account = f"{kubevirt_names.NAMESPACE_PATH}/serviceaccounts/{rights.TEMPLATE_CONTROLLER}"
        until(lambda: not fleet.api.get(account), "virt-template's account to go")
        assert not fleet.converge(OLD)["changed"]
    finally:
        end_vms(fleet)
        forget(fleet, "idle", "busy")
        fleet.power("hub", True)


def test_a_handlers_token_changes_only_kubevirts_labels_and_vms_on_its_own_node(fleet, plane):
    def handler():
        return [name for name, pod in fleet.pods_on("ws").items() if "deletionTimestamp" not in pod["metadata"]]

    until(handler, "the handler")
    bound = ("--bound-object-kind=Pod", f"--bound-object-name={handler()[0]}")
    config = json.loads(plane.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": plane.kubectl("create", "token", "-nkubevirt", rights.HANDLER, *bound).stdout
    }
    own = KubeClient(plane.kubeconfig, 60, config)

    def refusal(method, path, body):
        try:
            own.request(method, f"{path}?dryRun=All", body)
        except ApiRefused as error:
            return error.message
        return ""

    ws, label = f"{NODES}/ws", {"metadata": {"labels": {"kubevirt.io/schedulable": "true"}}}
    assert refusal("PATCH", ws, label) == ""
    assert "cannot modify this node" in refusal("PATCH", f"{NODES}/hub", label)
    assert "kubevirt-owned labels" in refusal(
        "PATCH", ws, {"metadata": {"labels": {kubevirt_names.VM_CARDS_LABEL: "true"}}}
    )
    assert "spec of node" in refusal("PATCH", ws, {"spec": {"unschedulable": True}})
    try:
        here, there = (start_vm(fleet.api, node, node) for node in ("ws", "hub"))
        assert len(own.list_if_served("/apis/kubevirt.io/v1/virtualmachineinstances")) == 2
        assert refusal("PUT", here, fleet.api.request("GET", here)) == ""
        assert "VMIs it owns" in refusal("PUT", there, fleet.api.request("GET", there))
    finally:
        end_vms(fleet)


@pytest.mark.parametrize("credential", [("system:admin", "system:masters"), ("system:node:hub", "system:nodes")])
def test_a_lone_server_is_emptied_of_its_vms_and_keeps_its_components(fleet, plane, credential):
    api, launcher = KubeClient(plane.kubeconfig_for(*credential)), f"{DEFAULT_PODS}/virt-launcher-cad"
    until(
        lambda: has_condition(fleet.resource, "Available") and not has_condition(fleet.resource, "Progressing"),
        "KubeVirt to rest",
    )
    budgets = fleet.api.list_if_served(f"/apis/policy/v1/namespaces/{kubevirt_names.NAMESPACE}/poddisruptionbudgets")
    assert {"virt-controller-pdb", "virt-exportproxy-pdb"} <= {each["metadata"]["name"] for each in budgets}
    until(
        lambda: not any("deletionTimestamp" in pod["metadata"] for pod in fleet.pods_on("hub").values()),
        "old pods to go",
    )
    before = fleet.pods_on("hub").keys()
    start_vm(fleet.api, "cad", "hub")
    options = {"names": ["hub"], "timeout": 60, "holder": "owner", "state": "paused", "reason": "", "wait": False}
    try:
        node_drain.run(fleet.api, options | {"evict": False}, False, lambda *_, **__: None)
        assert list(map(drain.title, drain.evict(api, "hub", "owner"))) == ["VM default/cad"]
        assert "deletionTimestamp" in fleet.api.get(launcher)["metadata"]
        end_vms(fleet)
        assert (drain.evict(api, "hub", "owner"), fleet.pods_on("hub").keys()) == ([], before)
    finally:
        end_vms(fleet)
        node_drain.run(fleet.api, options | {"evict": False, "state": "resumed"}, False, lambda *_, **__: None)


def test_a_handler_that_crashes_is_named_and_holds_up_no_run(fleet):
    fleet.crashing.add(("virt-handler", "ws"))
    until(lambda: "CrashLoopBackOff" in str(fleet.api.list_if_served(kubevirt_names.PODS_PATH)), "the crash")
    until(lambda: not has_condition(fleet.resource, "Available"), "KubeVirt to notice")
    result = fleet.converge(OLD)
    fleet.crashing.clear()
    assert not result["deployed"] and "ws (CrashLoopBackOff)" in result["warnings"][0]


def test_a_control_component_that_crashes_fails_the_run(fleet):
    fleet.crashing.add(("virt-controller", "hub"))
    until(
        lambda: (
            not dig(fleet.api.get(f"{kubevirt_names.APPS_PATH}/deployments/virt-controller"), "status", "readyReplicas")
        ),
        "it",
    )
    until(lambda: not has_condition(fleet.resource, "Available"), "KubeVirt to notice")
    with pytest.raises(FleetError, match=r"virt-controller is not ready \(CrashLoopBackOff\)"):
        fleet.converge(OLD, timeout=1)
    fleet.crashing.clear()
    until(lambda: has_condition(fleet.resource, "Available"), "KubeVirt to recover")


def test_a_workstation_that_is_off_neither_fails_nor_stalls_a_run(fleet):
    fleet.power("ws", False, tainted=False)
    (handler,) = fleet.api.list_if_served(f"{kubevirt_names.PODS_PATH}?fieldSelector=spec.nodeName=ws")
    lost = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    fleet.api.request("PATCH", f"{kubevirt_names.PODS_PATH}/{handler['metadata']['name']}/status", lost)
    until(lambda: not has_condition(fleet.resource, "Available"), "KubeVirt to notice")
    result = fleet.converge(OLD, spec={"imagePullPolicy": "IfNotPresent"})
    assert not result["deployed"] and result["warnings"] == ["KubeVirt waits for nodes that are down: ws."]


def test_site_leaves_a_new_release_to_a_rollout(fleet):
    result = fleet.converge(NEW, allow_upgrade=False)
    assert not result["changed"] and "fleet upgrade" in result["warnings"][0]

    def planned(version):
        values = {"state": "present", "mirror": "file:///", "sha256": "0" * 64, "registry": "", "spec": {}}
        return rollout.look(fleet.api, {**values, "version": version, "timeout": 1})

    assert (planned(NEW)["kubevirt"], planned(OLD)["kubevirt"]) == ({"from": OLD, "to": NEW}, None)
    assert planned("v1.11.0")["problems"][0]["code"] == "kubevirt_skips_a_minor"


def test_an_upgrade_finishes_while_a_workstation_is_off(fleet):
    fleet.power("ws", False)
    result = fleet.converge(NEW)
    assert result["changes"][0] == f"upgrade KubeVirt to {NEW}" and result["deployed"]
    assert "remove the handlers of nodes that are down: ws" in result["changes"]
    assert fleet.resource["status"]["observedKubeVirtVersion"] == NEW
    fleet.power("ws", True)
    until(lambda: fleet.placed("virt-handler") == ["hub", "ws"], "the handler to return")


def test_going_back_and_skipping_a_minor_are_refused(fleet):
    assert refused(fleet, version=OLD).problems[0].code == "kubevirt_downgrade"
    assert "last v1.10 release" in str(refused(fleet, version="1.11.0", sha256="0" * 64))


def test_images_can_come_from_another_registry(fleet):
    assert fleet.converge(registry="registry.example.org:5000/kv/")["deployed"]
    assert fleet.resource["status"]["observedKubeVirtRegistry"] == "registry.example.org:5000/kv"


def test_a_newer_record_is_refused_and_left_alone(fleet):
    def note(text):
        fleet.api.request("PATCH", kubevirt_names.NAMESPACE_PATH, {"metadata": {"annotations": {release.RECORD: text}}})

    before = fleet.api.get(kubevirt_names.NAMESPACE_PATH)["metadata"]["annotations"][release.RECORD]
    note('{"version": 2}')
    for state in ("present", "absent"):
        with pytest.raises(FleetError, match="newer gpufleet"):
            fleet.converge(state=state)
    note(before)


def test_removal_is_refused_while_a_vm_exists_and_then_leaves_nothing(fleet, plane):
    plane.kubectl("create", "-f", str(EXAMPLES / "gpu-vm.yaml"))
    assert "default/gpu-vm" in str(refused(fleet, state="absent"))
    assert "deletionTimestamp" not in fleet.resource["metadata"]
    plane.kubectl("delete", "-f", str(EXAMPLES / "gpu-vm.yaml"))
    labels = {"kubevirt.io/schedulable": "true", "cpu-model.node.kubevirt.io/Nehalem": "true", "example.org/a": "b"}
    fleet.api.request("PATCH", f"{NODES}/ws", {"metadata": {"labels": labels}})
    fleet.power("ws", False)

    before, foreseen = snapshots.take(fleet.api), fleet.converge(state="absent", check_mode=True)
    assert fleet.resource
    assert fleet.converge(state="absent")["changes"] == foreseen["changes"]
    shown = {each["after_header"]: each["after"] for each in foreseen["diff"][1:]}
    deleted = {title for title, after in shown.items() if not after}
    assert (
        {"Namespace kubevirt", "KubeVirt kubevirt/kubevirt"}
        < deleted
        <= before.keys() - snapshots.take(fleet.api).keys()
    )
    assert "Node ws" in shown.keys() - deleted
    assert "kubevirt" not in plane.kubectl("get", "ns,crd,clusterroles,clusterrolebindings,priorityclasses").stdout
    left = fleet.api.get(f"{NODES}/ws")["metadata"]["labels"]
    assert set(left) == {"example.org/a", "kubernetes.io/os", "kubernetes.io/arch"}
    assert not fleet.converge(state="absent")["changed"] and follow_cards(fleet.api) == []
