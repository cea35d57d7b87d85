"""Draining a node that runs VMs, and what a switch may do with a kubelet's credential.

A stand-in answers for KubeVirt's eviction webhook, in the words of its pod-eviction-admitter.go.
"""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster import drain, hold_policy, holds, node_drain, status
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.names import HUB_USER
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import Direct
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rest import ApiRefused, Rest
from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.vfio.node import Node

from lab.system import wait_until

NODE, PODS = "gpu-1", "/api/v1/namespaces/default/pods"
RBAC = "rbac.authorization.k8s.io"


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        denial = {"code": 429, "message": "VMI cad is configured with an eviction strategy but is not live-migratable"}
        verdict = {"allowed": False, "status": denial} if request["name"] == "virt-launcher-cad" else {"allowed": True}
        body = json.dumps({**review, "response": {"uid": request["uid"], **verdict}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def pod(name, vm=""):
    container = {"name": "c", "image": "none", "resources": {"limits": {"vm.gpufleet.io/10de-2684": 1} if vm else {}}}
    marks = {"labels": {"kubevirt.io": "virt-launcher"}, "annotations": {"kubevirt.io/domain": vm}} if vm else {}
    spec = {"nodeName": NODE, "containers": [container], "terminationGracePeriodSeconds": 180}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **marks}, "spec": spec}


def refuses(api, method, path, body=None):
    try:
        api.request(method, f"{path}?dryRun=All", body)
    except ApiRefused as error:
        return error.message
    return ""


@pytest.fixture(scope="module")
def admin(plane):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.folder / "serving.crt", plane.folder / "serving.key")
    authority = json.loads(plane.kubeconfig.read_text())["clusters"][0]["cluster"]["certificate-authority-data"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {
            "name": "virt-launcher-eviction-interceptor.kubevirt.io",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods/eviction"]}],
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 30,
        }
        named = {"metadata": {"name": "test"}}
        rules = [*hold_policy.HUB_RULES, {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]
        plane.apply(
            *hold_policy.OBJECTS,
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
            {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", **named, "rules": rules},
            {
                "apiVersion": f"{RBAC}/v1",
                "kind": "ClusterRoleBinding",
                **named,
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "test"},
                "subjects": [{"apiGroup": RBAC, "kind": "User", "name": HUB_USER}],
            },
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                **named,
                "webhooks": [hook],
            },
        )
        yield Rest(plane.kubeconfig, 120)
        server.shutdown()


@pytest.fixture(scope="module")
def callers(plane, admin):
    kubeconfigs = plane.kubeconfig_for(HUB_USER), plane.kubeconfig_for(f"system:node:{NODE}", "system:nodes")
    return {name: Rest(path, 120) for name, path in zip(("hub", "kubelet"), kubeconfigs, strict=True)}


@pytest.fixture(autouse=True)
def work(plane, admin, callers):
    for made in (pod("a-job"), pod("virt-launcher-cad", "cad"), pod("virt-launcher-plain", "plain")):
        admin.request("POST", PODS, made)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "virt-launcher-cad"}}
    cordon = {"spec": {"unschedulable": True}}

    def in_force():
        return (
            "live-migratable" in refuses(admin, "POST", f"{PODS}/virt-launcher-cad/eviction", eviction)
            and "only the pod of a VM" in refuses(callers["hub"], "DELETE", f"{PODS}/a-job")
            and "plain cordon" in refuses(callers["kubelet"], "PATCH", f"/api/v1/nodes/{NODE}", cordon)
        )

    wait_until(in_force, 120, "the webhook and the policies to be in force")
    yield
    admin.request("DELETE", PODS, {"gracePeriodSeconds": 0})
    for holder in holds.HOLDERS:
        holds.lift(admin, NODE, holder)


def leaving(api):
    """By pod, the seconds that it has to end."""
    found = (each["metadata"] for each in api.request("GET", PODS)["items"])
    return {each["name"]: each["deletionGracePeriodSeconds"] for each in found if "deletionTimestamp" in each}


@pytest.mark.parametrize("caller", ["hub", "kubelet"])
def test_r4_a_vm_that_can_never_migrate_is_named_at_once_or_shut_down_with_its_grace(admin, callers, caller):
    logged = []
    nodes = Direct(callers[caller], (holds.OWNER, ""), log=lambda action, *_, **__: logged.append(action))
    holds.place(callers[caller], NODE, holds.OWNER, "")
    with pytest.raises(drain.Immovable, match=r"cannot:\n- gpu-1: VM default/cad\nHave them shut down with --stop-vms"):
        nodes.evict(NODE)
    assert leaving(admin) == {}
    assert {work["state"] for work in nodes.evict(NODE, stop_vms=True)} == {"terminating"}
    assert (leaving(admin)["virt-launcher-cad"], len(leaving(admin))) == (180, 3)
    assert logged == ["pod.evict", "vm.stop", "pod.evict"]


def test_r4_the_module_refuses_before_it_places_a_hold(admin):
    options = {"names": [NODE], "timeout": 60, "holder": "admin", "state": "paused", "reason": "", "evict": True}
    with pytest.raises(drain.Immovable):
        node_drain.run(admin, options, False, print)
    assert (holds.read(holds.get_node(admin, NODE)), leaving(admin)) == ([], {})


def test_status_counts_the_cards_of_vms(admin):
    assert status.of_node(admin, NODE)["cards"]["in_use"] == 2


def test_a_node_places_and_lifts_the_hold_of_its_switch_and_no_admins(admin, callers, tmp_path):
    node = Node(Host(tmp_path), Settings(NODE), callers["kubelet"])
    holds.place(admin, NODE, holds.ADMIN, "root")
    node.hold("switch")
    assert node.is_held()
    node.lift()
    with pytest.raises(ApiRefused, match="only its owner's hold"):
        holds.lift(callers["kubelet"], NODE, holds.ADMIN)
    assert [hold["holder"] for hold in holds.read(node.read())] == [holds.ADMIN]
