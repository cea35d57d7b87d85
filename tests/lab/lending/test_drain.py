"""Holds, draining and status, on the real API server and kubelet."""

import json
import shlex
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import new_machine_key

from gpufleet import Fleet

PREFIX = "hold.gpufleet.io/"
AGENT = "/var/lib/rancher/k3s/agent"
PATCH = """
import json, pathlib, sys
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
KubeClient(pathlib.Path(sys.argv[1])).request("PATCH", sys.argv[2], json.load(sys.stdin))
"""
ASK = """
import json, sys
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import membership
credential, *request = json.load(sys.stdin)
print(json.dumps(membership.read_membership(membership.Host()).client(credential).request(*request)))
"""
UNTIL_TOLD = "trap exit TERM; until [ -e /tmp/done ]; do sleep 0.2; done"


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(0.3)
    return found


class Bench:
    """The admin acts as root on the server, and the owner as root on the node."""

    def __init__(self, cluster):
        self.lab, self.hub, self.node, self.kubectl = cluster.lab, cluster.hub, cluster.node, cluster.kubectl

    def admin(self, command, options="", check=True):
        return self.lab.run(self.hub, f"gpufleet node {command} {self.node} {options}", check=check)

    def owner(self, command, options="", check=True):
        return self.lab.run(self.node, f"gpufleet node {command} {options}", check=check)

    def as_kubelet(self, *args, input=None):
        command = ["k3s", "kubectl", f"--kubeconfig={AGENT}/kubelet.kubeconfig", "--cache-dir=", *args]
        return self.lab.run(self.node, shlex.join(command), input=input, check=False)

    def patch(self, change, part="", name=None, credential="kubelet"):
        """Not by kubectl, which would first read the status subresource, as a kubelet may not."""
        path = f"/api/v1/nodes/{name or self.node}{part}"
        command = ["/opt/gpufleet/venv/bin/python", "-c", PATCH, f"{AGENT}/{credential}.kubeconfig", path]
        return self.lab.run(self.node, shlex.join(command), input=json.dumps(change), check=False)

    def status(self):
        return json.loads(self.admin("status", "-o json").stdout)

    def holders(self):
        return [hold["holder"] for hold in self.status()["holds"]]

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "--ignore-not-found", "-o", "json").stdout or "null")

    def apply(self, *objects):
        for found in objects:
            found["metadata"]["labels"] = {"test": "drain", "app": found["metadata"]["name"]}
        self.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def pod(self, name, script=UNTIL_TOLD, **spec):
        container = {"name": "main", "image": "localhost/busybox:lab", "command": ["sh", "-c", script]}
        pinned = {"nodeSelector": {"kubernetes.io/hostname": self.node}, "restartPolicy": "Never"}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 2, **pinned, **spec}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

    def has_ended(self, name, uid=None):
        """Kubelet removes a pod's object a little after its containers have gone."""
        pod = self.get("pod", name)
        return not pod or uid not in (None, pod["metadata"]["uid"]) or pod["status"]["phase"] in ("Succeeded", "Failed")

    def running(self, *names):
        for name in names:
            eventually(lambda name=name: self.get("pod", name))
        self.kubectl("wait", "--for=condition=Ready", "--timeout=120s", *(f"pod/{name}" for name in names))


@pytest.fixture
def bench(cluster):
    yield Bench(cluster)
    kinds = "statefulsets,pods,poddisruptionbudgets,clusterroles,clusterrolebindings"
    cluster.kubectl("delete", kinds, "-l", "test=drain", "--now")
    clear = {"metadata": {"annotations": {PREFIX + holder: None for holder in ("owner", "admin", "cordon")}}}
    cluster.kubectl("patch", "node", cluster.node, "-p", json.dumps({**clear, "spec": {"unschedulable": None}}))


def holds(**values):
    return {"metadata": {"annotations": {PREFIX + holder: value for holder, value in values.items()}}}


def cordon(on):
    return {"spec": {"unschedulable": on}}


def refused(answer, words):
    return answer.returncode != 0 and words in answer.stderr


def test_a_paused_node_takes_no_new_pod_and_its_running_pod_finishes(bench):
    bench.apply(bench.pod("first"))
    bench.running("first")
    assert f"{bench.node} is draining: held by owner; 1 pod left" in bench.owner("pause", "--reason games").stdout
    bench.apply(bench.pod("second"))
    eventually(lambda: "were unschedulable" in str(bench.get("pod", "second")["status"]))
    assert refused(bench.owner("pause", "--wait --timeout 1s", check=False), "pod default/first (running)")

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bench.owner, "pause", "--wait --timeout 2m")
        bench.kubectl("exec", "first", "--", "touch", "/tmp/done")
        assert "held by owner; empty" in waiting.result().stdout
    assert bench.get("pod", "first")["status"]["phase"] == "Succeeded"
    assert "nodeName" not in bench.get("pod", "second")["spec"]

    bench.admin("pause", "--reason firmware")
    assert "Still held by admin (system:admin): firmware" in bench.owner("resume").stderr
    assert refused(bench.owner("resume", "--hold admin", check=False), "Only an admin")
    assert "is online" in bench.admin("resume").stdout
    bench.running("second")


def test_a_hold_survives_a_reboot_and_a_site_run(bench, play):
    bench.owner("pause")
    before = bench.status()["holds"]
    boot = bench.get("node", bench.node)["status"]["nodeInfo"]["bootID"]
    bench.lab.reboot(bench.node)
    eventually(lambda: bench.get("node", bench.node)["status"]["nodeInfo"]["bootID"] != boot)
    play("site", [bench.hub, bench.node])
    eventually(lambda: bench.status()["status"] == "draining")
    assert bench.status()["holds"] == before != []
    assert bench.get("node", bench.node)["spec"]["unschedulable"]


def test_a_node_cannot_touch_an_admins_hold(bench):
    patch = bench.patch
    only_its_own = "only its owner's hold"
    assert refused(patch(holds(admin="{}") | cordon(True)), only_its_own)
    assert refused(patch(cordon(True)), "neither set nor lift")
    assert refused(patch(holds(owner="{}")), "stays cordoned")
    assert refused(patch(holds(owner="{}") | cordon(True), name=bench.hub), "forbidden")
    orphaning = [{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "0"}]
    assert refused(patch({"metadata": {"ownerReferences": orphaning}}, "/status"), "owner")

    bench.admin("pause")
    before = bench.status()["holds"]
    assert refused(patch(holds(admin=None) | cordon(None)), only_its_own)
    for part in ("", "/status"):
        assert refused(patch(holds(admin=None), part), only_its_own)
        assert refused(patch(holds(admin="{}"), part), only_its_own)
    stripped = bench.get("node", bench.node)
    del stripped["metadata"]["annotations"][PREFIX + "admin"], stripped["metadata"]["resourceVersion"]
    assert refused(bench.as_kubelet("replace", "--validate=false", "-f", "-", input=json.dumps(stripped)), only_its_own)
    assert refused(patch(cordon(None)), "stays cordoned")
    assert "stays cordoned" in bench.kubectl("uncordon", bench.node, check=False).stderr  # It exits 0 all the same.
    assert refused(bench.as_kubelet("delete", "node", bench.node), "forbidden")

    # Whatever rights a release of k3s gives this certificate, which every agent holds.
    rbac, name = "rbac.authorization.k8s.io", "drain-test"
    rules = [{"apiGroups": [""], "resources": ["nodes", "nodes/status"], "verbs": ["get", "patch"]}]
    grant = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": "system:k3s-controller"}],
    }
    bench.apply(
        {"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules},
        {"apiVersion": f"{rbac}/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name}, **grant},
    )
    harmless = {"metadata": {"annotations": {"example.com/absent": None}}}
    eventually(lambda: patch(harmless, "/status", credential="k3scontroller").returncode == 0)
    for change in (holds(admin=None), holds(owner="{}")):
        assert refused(patch(change, "/status", credential="k3scontroller"), "all nodes share")
    assert bench.status()["holds"] == before


def test_a_plain_cordon_is_never_lifted(bench):
    patch = bench.patch
    bench.kubectl("cordon", bench.node)
    assert refused(patch(cordon(None)), "neither set nor lift")
    assert refused(patch(holds(owner="{}")), "neither set nor lift")  # It would pass the cordon off as its own.
    # With the kubelet's own kubeconfig, so that admission judges what the command writes.
    as_kubelet = f"--kubeconfig {AGENT}/kubelet.kubeconfig"
    bench.owner("pause", as_kubelet)
    assert bench.holders() == ["cordon", "owner"]
    assert refused(patch(holds(cordon=None)), "neither set nor lift")
    assert "a cordon set outside gpufleet" in bench.owner("resume", as_kubelet).stderr
    bench.admin("pause", "--evict")
    bench.admin("resume")
    assert bench.holders() == ["cordon"]
    bench.kubectl("uncordon", bench.node)
    assert bench.status()["status"] == "online"


def test_a_budget_holds_back_only_its_own_pod(bench):
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep-store"}}
    budget["spec"] = {"minAvailable": 1, "selector": {"matchLabels": {"app": "store-a"}}}
    bench.apply(
        budget, bench.pod("store-a"), bench.pod("web-b"), bench.pod("web-c", nodeSelector=None, nodeName=bench.hub)
    )
    bench.running("store-a", "web-b", "web-c")
    failed = bench.owner("pause", "--evict --timeout 2s", check=False)
    assert refused(failed, "pod default/store-a (running): The disruption budget keep-store")
    eventually(lambda: bench.get("pod", "web-b") is None)
    assert "deletionTimestamp" not in bench.get("pod", "store-a")["metadata"]

    with ThreadPoolExecutor() as pool:
        draining = pool.submit(bench.owner, "pause", "--evict --timeout 2m")
        bench.kubectl("label", "--overwrite", "pod/web-c", "app=store-a")  # Now the budget has a pod to spare.
        assert "empty" in draining.result().stdout
    assert bench.has_ended("store-a")
    assert "deletionTimestamp" not in bench.get("pod", "web-c")["metadata"]


def test_a_pod_that_returns_elsewhere_is_gone(bench):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [bench.node]}
    wish = {"weight": 100, "preference": {"matchExpressions": [here]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    spec = bench.pod("db", "sleep 600", nodeSelector=None, restartPolicy="Always", affinity=affinity)["spec"]
    labels = {"test": "drain", "app": "db"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    database = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}}
    bench.apply({**database, "spec": {"selector": {"matchLabels": labels}, "template": template}})
    bench.running("db-0")
    old = bench.get("pod", "db-0")
    assert old["spec"]["nodeName"] == bench.node
    assert "pod default/db-0 (terminating)" in bench.admin("pause", "--evict --timeout 2m").stderr
    assert bench.has_ended("db-0", old["metadata"]["uid"])
    eventually(lambda: (bench.get("pod", "db-0") or {"spec": {}})["spec"].get("nodeName") == bench.hub)


def test_the_playbooks_pause_resume_and_report(bench):
    fleet = Fleet(bench.lab.inventory([bench.hub, bench.node]))
    planned = fleet.pause(reason="{{ 7 * 7 }}", check=True, diff=True).hosts[bench.node]
    assert bench.holders() == []
    paused = fleet.pause(reason="{{ 7 * 7 }}", evict=True).hosts[bench.node]
    assert planned.changes == paused.changes == (f"place the admin hold on {bench.node}",)
    assert "+admin: {{ 7 * 7 }}" in planned.diff
    seen = fleet.status()
    assert [seen.hosts[host].node["status"] for host in (bench.hub, bench.node)] == ["online", "draining"]
    assert fleet.resume().hosts[bench.node].node["status"] == "online"


def test_a_node_that_cannot_reach_its_hub_reports_its_services(bench):
    seen = json.loads(bench.owner("status", "-o json").stdout)
    assert (seen["status"], seen["cards"]["count"], seen["tunnel"]["state"]) == ("online", 4, "up")
    rule = f"OUTPUT -d {bench.lab.host(bench.hub).address} -j DROP"
    cut_off = f"iptables -I {rule}; trap 'iptables -D {rule}' EXIT; timeout 60 gpufleet node status -o json"
    seen = json.loads(bench.lab.run(bench.node, cut_off).stdout)
    assert (seen["status"], seen["holds"]) == ("offline", None)
    assert seen["local"]["services"]["k3s-agent.service"] == "active"


class Ada:
    """Another owner, logged in from the server. Her machine is only a registration and a Node object."""

    name, machine, home = "drain-ada", "drain-ghost", "/run/drain-ada"

    def __init__(self, bench, admin_key):
        self.bench, self.admin_key = bench, admin_key

    def ask(self, credential, method, path, body=None):
        command = shlex.join(["/opt/gpufleet/venv/bin/python", "-c", ASK])
        return json.loads(
            self.bench.lab.run(self.bench.hub, command, input=json.dumps([credential, method, path, body])).stdout
        )

    def log_in(self):
        self.key = self.ask(self.admin_key, "POST", "/users", {"name": self.name})["key"]
        self.run(f"login {self.bench.lab.host(self.bench.hub).address} --key-file -", input=self.key)

    def run(self, command, **options):
        return self.bench.lab.run(self.bench.hub, f"XDG_CONFIG_HOME={self.home} gpufleet {command}", **options)

    def register(self):
        token = self.ask(self.key, "POST", "/tokens")["token"]
        self.ask(
            token, "POST", "/registrations", {"name": self.machine, "machine_key": new_machine_key(), "join": False}
        )

    def join(self):
        node = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.machine}})
        eventually(lambda: self.bench.kubectl("create", "-f", "-", input=node, check=False).returncode == 0)

    def holders(self):
        return [hold["holder"] for hold in json.loads(self.run(f"node status {self.machine} -o json").stdout)["holds"]]


@pytest.fixture
def ada(bench, cluster):
    owner = Ada(bench, cluster.admin_key)
    owner.log_in()
    try:
        owner.register()
        yield owner
    finally:
        owner.ask(owner.admin_key, "DELETE", f"/nodes/{owner.machine}?release=true")
        owner.ask(owner.admin_key, "DELETE", f"/users/{owner.name}")
        bench.lab.run(bench.hub, f"rm -r {owner.home}")


def test_an_owner_sees_and_changes_only_their_own_nodes(bench, ada):
    listed = json.loads(ada.run("node list -o json").stdout)
    assert [(node["name"], node["status"]) for node in listed] == [(ada.machine, "provisioning")]
    bench.owner("pause")
    before = bench.status()["holds"]
    for command in ("status", "pause --evict --reason x", "resume"):
        assert refused(ada.run(f"node {command} {bench.node}", check=False), "There is no node")
    assert refused(bench.owner("pause", ada.machine, check=False), "There is no node")
    assert bench.status()["holds"] == before


def test_an_admins_hold_comes_back_after_the_owner_removes_the_node(bench, ada):
    ada.join()
    ada.run(f"node pause {ada.machine}")
    ada.ask(ada.admin_key, "POST", f"/nodes/{ada.machine}/pause")
    assert ada.holders() == ["admin", "owner"]
    assert refused(ada.run(f"node resume {ada.machine} --hold admin", check=False), "Only an admin")
    ada.ask(ada.key, "DELETE", f"/nodes/{ada.machine}")
    assert bench.get("node", ada.machine) is None
    ada.register()
    ada.join()
    assert eventually(ada.holders) == ["admin"]
    assert bench.get("node", ada.machine)["spec"]["unschedulable"]
