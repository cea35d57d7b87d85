"""All that an owner can take from their machine, and what each of those credentials may do."""

import json
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.gpu_operator import chart

from lab import pods
from lab.guest.gpu_operator import release
from lab.system import wait_until
from tests.lab.released import rights
from tests.lab.released.conftest import PATIENCE, VARIABLES
from tests.slow.vms.switching import CARDS, FOR_VMS

TABLE = Path(__file__).with_name("rights.yml")


def test_gpu_mode_lends_a_card_to_vms_and_only_then_the_handler_comes(fleet, before, play):
    status = json.loads(fleet.lab.run(fleet.home, "cat /run/gpufleet-guardian/status.json").stdout)
    (free,) = (card["address"] for card in status["cards"] if not card["pods"] and card["address"] in CARDS)
    chosen = {"vfio_mode_state": "vfio", "vfio_mode_gpus": [free], "vfio_mode_allow_display": True}
    play("gpu_mode", [fleet.hub, fleet.home], extra_vars=VARIABLES | chosen)
    wait_until(lambda: fleet.get("node", fleet.home)["status"]["allocatable"].get(FOR_VMS) == "1", PATIENCE, "the card")
    wait_until(lambda: any("handler" in str(user) for user in fleet.tokens_on(fleet.home)), PATIENCE, "its token")
    assert fleet.containers() == before.containers


def start_all_that_could_land(fleet):
    """The GPU Operator, a tenant's claim, and a harmless-looking pod of a cluster admin's account."""
    with rights.auditing(fleet) as auditor:
        made = release.objects(chart.helm_chart(auditor.admin, chart.REPOSITORY, chart.VERSION, {}, []))
    fleet.kubectl("create", "namespace", chart.NAMESPACE)
    fleet.kubectl("create", "serviceaccount", "boss")
    fleet.kubectl(
        "create", "clusterrolebinding", "boss", "--clusterrole=cluster-admin", "--serviceaccount=default:boss"
    )
    boss = pods.spec("sleep 86400", node=fleet.home, serviceAccountName="boss")
    made.append({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "boss"}, "spec": boss})
    fleet.kubectl("create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": made}))
    fleet.start_work("claimant", fleet.home, "true", gpus=0)


def all_are_judged(fleet):
    every = fleet.get("pods", "--all-namespaces")["items"]
    apps = {pod["metadata"].get("labels", {}).get("app") for pod in every}
    return {"gpu-operator", "nvidia-device-plugin-daemonset"} <= apps and all(
        pod["status"].get("conditions") for pod in every
    )


def test_every_credential_on_a_lent_machine_has_only_its_reviewed_rights(fleet, before, tmp_path):
    """Only that machine takes pods meanwhile, and its owner has given it every label that might draw one."""
    lures = [f"{key}={value}" for key, value in {**release.node_labels(), "gpufleet.io/gpu-operator": "true"}.items()]
    label = f"k3s kubectl --kubeconfig={rights.AGENT}/kubelet.kubeconfig label node {fleet.home} {' '.join(lures)}"
    fleet.lab.run(fleet.home, f"gpufleet node config --cpu-work true && {label}")
    fleet.kubectl("label", "node", fleet.node, *lures)
    fleet.kubectl("cordon", *fleet.hosts)
    try:
        with rights.watching_pods(fleet, fleet.home, tmp_path) as seen:
            start_all_that_could_land(fleet)
            fleet.await_work("claimant")
            wait_until(lambda: all_are_judged(fleet), PATIENCE, "the scheduler to judge each pod")
            accounts = {(pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]) for pod in seen()}
        assert "affinity" in fleet.get("pod", "boss")["status"]["conditions"][0]["message"]
        found = audit(fleet, accounts)
    finally:
        fleet.kubectl("delete", "namespace", chart.NAMESPACE, "--wait=false", check=False)
        fleet.kubectl("delete", "pod", "boss", check=False)
        fleet.kubectl("delete", "jobs", "-nkube-system", "--all", "--wait=false")
        fleet.kubectl("label", "node", fleet.home, fleet.node, *(f"{lure.partition('=')[0]}-" for lure in lures))
        fleet.kubectl("uncordon", *fleet.hosts)
    assert found == rights.read_table(TABLE), f"A change needs a review. Found:\n{rights.as_table(found)}"


def audit(fleet, accounts):
    files = rights.secret_files(fleet, fleet.home)
    stems = [path.removesuffix(".key") for path in files if path.startswith(f"{rights.AGENT}/client-")]
    pairs = [[fleet.lab.run(fleet.home, f"cat {stem}.{part}").stdout for part in ("crt", "key")] for stem in stems]
    accounts |= {tuple(user.split(":")[2:]) for user in fleet.tokens_on(fleet.home) if user}
    assert not fleet.user_of(fleet.lab.run(fleet.home, "cat /etc/rancher/k3s/token").stdout.strip().rpartition("::")[2])
    with rights.auditing(fleet) as auditor:
        anyone = auditor.rights(auditor.with_account("kube-public", "default"))
        clients = [*(auditor.with_certificate(*pair) for pair in pairs), *(auditor.with_account(*a) for a in accounts)]
        found = {auditor.name(api).replace(fleet.home, "NAME"): auditor.rights(api) - anyone for api in clients}
    return {"anyone": anyone, **found, "files": {("holds", path) for path in files}}
