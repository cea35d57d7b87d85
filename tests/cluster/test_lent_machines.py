"""An owner is root on their machine, and has every credential that reaches it. Admission keeps that worth nothing."""

import itertools

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.lending import lent_policy, sweep
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import lent_accounts
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from lab.control_plane import USUAL_CONTROLLERS
from lab.guest.k3s import packaged
from lab.plane_hub import OPERATOR
from lab.system import wait_until

GPU, FLANNEL, PATIENCE = "nvidia.com/gpu", "flannel.alpha.coreos.com/", 120
LENT, OWN = "lent", "own"
RIGHTS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
_numbers = itertools.count()


@pytest.fixture(scope="module")
def plane_options():
    return {"scheduler": True, "controllers": (*USUAL_CONTROLLERS, "daemonset")}


class Fleet:
    """One lent node and one of the operator's own, which no kubelet serves."""

    def __init__(self, plane):
        self.plane, self.store = plane, Store(KubeClient(plane.kubeconfig))
        self.admin = KubeClient(plane.kubeconfig, PATIENCE)
        self.owner = self.acting_as(f"system:node:{LENT}", "system:nodes")
        self.shared = self.acting_as("system:k3s-controller")

    def acting_as(self, user, *groups):
        return KubeClient(self.plane.kubeconfig_for(user, *groups), PATIENCE)

    def plan(self, *listed):
        setup = Setup(self.store, OPERATOR)
        cluster = {"url": self.plane.url, "version": "v1.34.3+k3s1", "ca_hash": "0" * 64}
        setup.want(Settings(True, 1, ["127.0.0.1:1"], "", "", False, 15, {}, PATIENCE, listed), cluster, {})
        return setup

    def add_node(self, name):
        amounts = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "100", GPU: "16"}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
        stated = {"k3s.io/internal-ip": "192.0.2.7,2001:db8::7"}
        metadata = {"name": name, "labels": {"place": name}, "annotations": stated}
        self.admin.request("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        self.admin.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    def account(self, namespace, name):
        meta = {"name": name, "namespace": namespace}
        self.plane.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": meta})

    def create(self, namespace, spec, api=None, query="", **metadata):
        pod = {"metadata": {"name": f"pod-{next(_numbers)}", **metadata}, "spec": spec}
        made = (api or self.admin).request("POST", f"/api/v1/namespaces/{namespace}/pods{query}", pod)
        return made if query else f"/api/v1/namespaces/{namespace}/pods/{made['metadata']['name']}"

    def lands(self, namespace, spec):
        """Whether the scheduler puts a pod that wants the lent node there."""
        path = self.create(namespace, {**spec, "nodeSelector": {"place": LENT}})
        wait_until(lambda: self.admin.request("GET", path)["status"].get("conditions"), PATIENCE, "the scheduler")
        pod = self.admin.request("DELETE", path, {"gracePeriodSeconds": 0})
        assert pod["spec"].get("nodeName") or "affinity" in pod["status"]["conditions"][0]["message"]
        return pod["spec"].get("nodeName") == LENT

    def daemons(self, namespace, spec):
        labels = {"app": f"daemons-{next(_numbers)}"}
        template = {"metadata": {"labels": labels}, "spec": spec}
        wanted = {
            "metadata": {"name": labels["app"]},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }
        self.admin.request("POST", f"/apis/apps/v1/namespaces/{namespace}/daemonsets", wanted)
        return f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{labels['app']}"

    def await_daemons(self, path, nodes):
        namespace, name = path.split("/")[-3::2]

        def placed():
            pods = self.admin.request("GET", f"/api/v1/namespaces/{namespace}/pods?labelSelector=app={name}")["items"]
            there = {pod["spec"].get("nodeName") for pod in pods if "deletionTimestamp" not in pod["metadata"]}
            wanted = self.admin.request("GET", path)["status"]["desiredNumberScheduled"]
            return there == nodes and wanted == len(nodes)

        wait_until(placed, PATIENCE, f"{name} on {nodes}")


def spec(account="default", gpus=1, **more):
    container = {"name": "main", "image": "job", "resources": {"limits": {GPU: gpus} if gpus else {}}}
    return {"containers": [container], "serviceAccountName": account, "terminationGracePeriodSeconds": 0, **more}


def token_of(fleet, path):
    """As the lent node's kubelet gets it."""
    pod = fleet.admin.request("GET", path)
    bound = {"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    account = f"{path.rsplit('/', 2)[0]}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
    return fleet.owner.request("POST", account, {"spec": {"boundObjectRef": bound}})["status"]["token"]


def is_alive(fleet, token):
    review = fleet.admin.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    return review["status"].get("authenticated", False)


@pytest.fixture(scope="module")
def before(plane):
    """A cluster whose lent node nothing protects yet, and what has landed there."""
    fleet = Fleet(plane)
    plane.apply(
        *(each for file in packaged.manifests("10.43.0.10").values() for each in file if each["kind"] in RIGHTS)
    )
    for namespace in ("apps", "kubevirt"):
        plane.kubectl("create", "namespace", namespace)
    for account in ("apps/default", "apps/boss", "apps/exporter", "kubevirt/kubevirt-handler", "kubevirt/default"):
        fleet.account(*account.split("/"))
    fleet.account("kube-system", "default")
    plane.kubectl("create", "clusterrolebinding", "boss", "--clusterrole=cluster-admin", "--serviceaccount=apps:boss")
    for name in (LENT, OWN):
        fleet.add_node(name)
    fleet.there = {
        "system": fleet.create("kube-system", spec(gpus=0, nodeName=LENT, terminationGracePeriodSeconds=600)),
        "finished": fleet.create("apps", spec("boss", nodeName=LENT)),
        "job": fleet.create("apps", spec("exporter", nodeName=LENT)),
        "tenant": fleet.create("apps", spec(gpus=0, nodeName=LENT)),
        "elsewhere": fleet.create("kube-system", spec(gpus=0, nodeName=OWN)),
    }
    fleet.admin.request("PATCH", f"{fleet.there['finished']}/status", {"status": {"phase": "Succeeded"}})
    fleet.old_daemons = fleet.daemons("apps", spec("boss", gpus=0))
    fleet.await_daemons(fleet.old_daemons, {LENT, OWN})
    fleet.stolen = [token_of(fleet, fleet.there[name]) for name in ("system", "finished")]
    assert all(is_alive(fleet, token) for token in fleet.stolen)
    return fleet


@pytest.fixture(scope="module")
def fleet(before):
    before.plan().apply(PATIENCE)
    for name in (LENT, OWN):
        before.store.save(Registration(name=name, lent=name == LENT))
    roster.synchronise(before.store)
    wait_until(lambda: sweep.in_force(before.admin, list(lent_accounts.BUILT_IN)), PATIENCE, "admission")
    path = f"/api/v1/nodes/{LENT}?dryRun=All"
    wait_until(lambda: "gpufleet.io/lent" in str(before.admin.request("PATCH", path, {})), PATIENCE, "the roster")
    before.planned = before.plan()
    before.planned.sweep(PATIENCE)
    pools.put(Context(before.store.api, OPERATOR), "team", {GPU: 8})
    for name in ("default", "made-by-an-admin"):
        before.account("team", name)
    return before


def test_what_was_there_before_leaves_and_its_tokens_die_but_tenants_work_goes_on(fleet):
    assert {name for name, path in fleet.there.items() if fleet.admin.get(path)} == {"job", "tenant", "elsewhere"}
    fleet.await_daemons(fleet.old_daemons, {OWN})
    wait_until(lambda: not any(is_alive(fleet, token) for token in fleet.stolen), PATIENCE, "the tokens to die")
    assert sum("Delete the pod" in change for change in fleet.planned.strays) == 3
    assert ["exporter" in warning for warning in fleet.planned.warnings] == [True]
    again = fleet.plan()
    assert (again.strays, again.outdated) == ([], [])


def test_tenants_work_under_another_account_goes_once_it_has_finished(fleet):
    fleet.admin.request("PATCH", f"{fleet.there['job']}/status", {"status": {"phase": "Succeeded"}})
    assert len(sweep.Sweep(fleet.admin).run()) == 1
    assert not fleet.admin.get(fleet.there["job"])


@pytest.mark.parametrize(
    ("account", "lands"),
    [
        ("apps/default", True),
        ("team/default", True),
        ("team/made-by-an-admin", True),
        ("kubevirt/kubevirt-handler", True),
        ("apps/boss", False),
        ("apps/exporter", False),
        ("kube-system/default", False),
        ("kube-system/local-path-provisioner-service-account", False),
        ("kubevirt/default", False),
    ],
)
def test_a_pod_lands_on_a_lent_node_only_under_an_account_without_rights_or_a_listed_one(fleet, account, lands):
    namespace, name = account.split("/")
    assert fleet.lands(namespace, spec(name)) == lands
    assert lent_accounts.may_land(namespace, name, lent_accounts.BUILT_IN, ["team"]) == lands
    if namespace == "team":
        return
    fleet.create(namespace, spec(name, nodeName=OWN), query="?dryRun=All")
    if lands:
        fleet.create(namespace, spec(name, nodeName=LENT), query="?dryRun=All")
    else:
        with pytest.raises(ApiRefused, match=f"would get the token of the account {account}"):
            fleet.create(namespace, spec(name, nodeName=LENT))


@pytest.mark.parametrize(
    "terms",
    [
        [{"matchExpressions": [{"key": "place", "operator": "In", "values": [name]}]} for name in (OWN, LENT)],
        [{}, {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [LENT]}]}],
        [{"matchExpressions": [{"key": "gpufleet.io/admits", "operator": "Exists"}]}],
    ],
)
def test_a_pods_own_affinity_is_no_way_in(fleet, terms):
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    assert fleet.lands("apps", spec(affinity=affinity))
    assert not fleet.lands("apps", spec("boss", affinity=affinity, tolerations=[{"operator": "Exists"}]))


def test_critical_pods_and_host_ports_keep_away(fleet):
    assert not fleet.lands("apps", spec(priorityClassName="system-cluster-critical"))
    with_port = spec()
    with_port["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    assert not fleet.lands("apps", with_port)


def test_work_without_a_card_waits_for_the_owners_consent(fleet):
    assert not any(fleet.lands(namespace, spec(gpus=0)) for namespace in ("apps", "team"))
    assert fleet.lands("kubevirt", spec("kubevirt-handler", gpus=0))
    path = f"/api/v1/nodes/{LENT}"
    fleet.owner.request("PATCH", path, {"metadata": {"labels": {"gpufleet.io/cpu-work": "true"}}})
    try:
        wait_until(lambda: fleet.lands("apps", spec(gpus=0)), PATIENCE, "the scheduler to see the label")
        assert not fleet.lands("apps", spec("boss", gpus=0))
    finally:
        fleet.owner.request("PATCH", path, {"metadata": {"labels": {"gpufleet.io/cpu-work": None}}})


def test_a_daemon_set_skips_lent_nodes_until_the_operator_lists_its_account(fleet):
    path = fleet.daemons("apps", spec("exporter", gpus=0))
    fleet.await_daemons(path, {OWN})
    generation = fleet.admin.request("PATCH", path, {"metadata": {"labels": {"a": "b"}}})["metadata"]["generation"]
    assert generation == 1
    for listed, nodes in ((["apps/exporter"], {LENT, OWN}), ([], {OWN})):
        fleet.plan(*listed).apply(PATIENCE)
        fleet.await_daemons(path, nodes)
        assert not fleet.plan(*listed).strays


def test_the_volume_helper_gets_an_account_without_rights(fleet):
    account = "local-path-provisioner-service-account"
    provisioner = fleet.acting_as(f"system:serviceaccount:kube-system:{account}")
    path = fleet.create("kube-system", spec(account, gpus=0, nodeName=LENT), provisioner)
    assert "affinity" not in fleet.admin.request("DELETE", f"{path}?dryRun=All")["spec"]
    bearer = [f"--token={token_of(fleet, path)}", f"--server={fleet.plane.url}", "--insecure-skip-tls-verify"]

    def may_create_pods(*who, **options):
        return fleet.plane.kubectl(*who, "auth", "can-i", "create", "pods", check=False, **options).stdout.strip()

    assert may_create_pods(f"--as=system:serviceaccount:kube-system:{account}") == "yes"
    assert may_create_pods(*bearer, kubeconfig="/dev/null") == "no"
    assert not sweep.Sweep(fleet.admin).changes


def test_a_lent_kubelet_makes_no_mirror_pod(fleet):
    node = fleet.admin.request("GET", f"/api/v1/nodes/{LENT}")["metadata"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": LENT, "uid": node["uid"], "controller": True}
    mirror = {"annotations": {"kubernetes.io/config.mirror": "x"}, "ownerReferences": [owner]}
    with pytest.raises(ApiRefused, match="no mirror pod"):
        fleet.create(
            "kube-system", spec("", gpus=0, nodeName=LENT), fleet.owner, labels={"k8s-app": "kube-dns"}, **mirror
        )


def annotate(api, node, annotations, query=""):
    return api.request("PATCH", f"/api/v1/nodes/{node}/status{query}", {"metadata": {"annotations": annotations}})


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": "true"}}},
        {"metadata": {"labels": {"place": None}}},
        {"metadata": {"annotations": {"etcd.k3s.cattle.io/remove": "true"}}},
        {"metadata": {"annotations": {"k3s.io/internal-ip": None}}},
        {"metadata": {"annotations": {f"{FLANNEL}public-ip-overwrite": "192.0.2.66"}}},
        {"metadata": {"finalizers": ["example.com/for-ever"]}},
        {"status": {"allocatable": {GPU: "0"}}},
        {"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.66"}]}},
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
    ],
)
def test_the_credential_that_all_agents_share_rewrites_no_node(fleet, patch):
    for node in (OWN, LENT):
        with pytest.raises(ApiRefused, match="may only set flannel's annotations"):
            fleet.shared.request("PATCH", f"/api/v1/nodes/{node}/status", patch)


def test_the_shared_credential_can_replace_another_nodes_key_but_not_its_address(fleet):
    """The key is the hole that is left: the credential names no node, and a node's key is new at each boot."""
    lease = {"kube-subnet-manager": "true", "backend-type": "wireguard", "backend-data": "{}", "public-ip": "192.0.2.9"}
    annotate(fleet.shared, OWN, {FLANNEL + key: value for key, value in lease.items()})
    annotate(fleet.shared, OWN, {f"{FLANNEL}backend-data": '{"PublicKey": "another"}'})
    for address in ("192.0.2.66", None):
        with pytest.raises(ApiRefused, match="flannel's"):
            annotate(fleet.shared, OWN, {f"{FLANNEL}public-ip": address})
    annotate(fleet.shared, OWN, {f"{FLANNEL}public-ip": "192.0.2.7"})


def test_flannel_can_start_on_a_node_that_is_due_a_label(fleet):
    fleet.store.save(Registration(name=OWN, lent=True, stored=fleet.store.get(Registration, OWN).stored))
    roster.synchronise(fleet.store)
    try:
        path = f"/api/v1/nodes/{OWN}?dryRun=All"
        wait_until(lambda: "gpufleet.io/lent" in str(fleet.admin.request("PATCH", path, {})), PATIENCE, "the roster")
        annotate(fleet.shared, OWN, {f"{FLANNEL}backend-type": "vxlan"}, "?dryRun=All")
    finally:
        fleet.store.save(Registration(name=OWN, stored=fleet.store.get(Registration, OWN).stored))
        roster.synchronise(fleet.store)


def test_a_lent_node_goes_by_no_name_but_its_own(fleet):
    path = f"/api/v1/nodes/{LENT}/status"
    addresses = [{"type": "InternalIP", "address": "192.0.2.7"}, {"type": "Hostname", "address": "bank.example"}]
    addresses.append({"type": "InternalDNS", "address": OWN})
    labels = {"kubernetes.io/hostname": OWN, "gpufleet.io/lent": None, "gpufleet.io/admits": None}
    metadata = {"annotations": {"k3s.io/hostname": "bank.example"}, "labels": labels}
    node = fleet.owner.request("PATCH", path, {"metadata": metadata, "status": {"addresses": addresses}})
    assert [each["address"] for each in node["status"]["addresses"]] == ["192.0.2.7", LENT, LENT]
    assert [node["metadata"]["annotations"][f"k3s.io/{key}"] for key in ("hostname", "internal-dns")] == [LENT, LENT]
    assert [node["metadata"]["labels"][key] for key in labels] == [LENT, "true", "gpu-work"]
    for text in ("192.0.2.7 bank.example", "192.0.2.7 a\n192.0.2.8 bank.example"):
        with pytest.raises(ApiRefused, match="must be IP addresses"):
            fleet.owner.request("PATCH", path, {"status": {"addresses": [{"type": "InternalIP", "address": text}]}})


def test_a_kubernetes_without_mutating_policies_takes_no_lent_machine(fleet):
    for each in lent_policy.objects(None):
        fleet.store.api.apply(each)
    fleet.store.save(Registration(name="late", lent=True))
    roster.synchronise(fleet.store)

    def refusal():
        try:
            fleet.admin.request("POST", "/api/v1/nodes?dryRun=All", {"metadata": {"name": "late"}})
        except ApiRefused as error:
            assert "too old" in error.message or "no gpufleet registration" in error.message
            return "too old" in error.message

    wait_until(refusal, PATIENCE, "the refusal")
