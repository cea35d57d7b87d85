"""The guardian with real kubelet, containerd and API server, on one host that is both server and GPU node."""

import json
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import wait_until

HOST = "g1"
UNIT = "gpufleet-guardian"
GPU = "nvidia.com/gpu"
FIRST, SECOND, THIRD, FOURTH = "0000:07:00.0", "0000:47:00.0", "0000:81:00.0", "0000:c1:00.0"
EXAMPLE = Path(__file__).parents[2] / "examples/gpu-pod.yaml"
QUICK = {
    "gpu_guardian_check_seconds": 1,
    "gpu_guardian_nvml_timeout_seconds": 3,
    "gpu_guardian_recovery_seconds": 1,
    "gpu_guardian_xid_recovery_seconds": 3600,
}
ROLE = "- {hosts: gpufleet_nodes, become: true, gather_facts: false, roles: [gpufleet.core.gpu_guardian]}"


class Node:
    def __init__(self, lab, play, folder):
        self.lab, self.play = lab, play
        groups = yaml.safe_load(lab.inventory([HOST]).read_text())
        groups["gpufleet_servers"]["hosts"] = {HOST: None}
        groups["all"]["vars"] |= QUICK
        self.inventory, self.playbook = folder / "inventory.yml", folder / "role.yml"
        self.inventory.write_text(yaml.safe_dump(groups))
        self.playbook.write_text(ROLE)

    def role(self, *args, **options):
        return self.play(self.playbook, self.inventory, *args, **options)

    def run(self, command):
        return self.lab.run(HOST, command).stdout.strip()

    def kubectl(self, *args, **options):
        return self.lab.kubectl(*args, host=HOST, **options).stdout

    def get(self, *args):
        """Empty while the API server is down."""
        return json.loads(self.kubectl("get", *args, "-o", "json", check=False) or "{}")

    def create(self, manifest):
        self.kubectl("create", "-f", "-", input=json.dumps(manifest))

    def until(self, condition):
        assert wait_until(condition, 120, 0.5), self.run(f"journalctl -u {UNIT} -n 40")

    def status(self):
        return json.loads(self.run(f"cat /run/{UNIT}/status.json"))

    def cards(self, key):
        return {card["address"]: card[key] for card in self.status()["cards"]}

    def allocatable(self):
        return self.get("node", HOST).get("status", {}).get("allocatable", {}).get(GPU)

    def pods(self, *selector):
        return {pod["metadata"]["name"]: pod["status"] for pod in self.get("pods", *selector).get("items", [])}

    def rejected(self):
        return {name for name, pod in self.pods().items() if pod.get("reason") == "UnexpectedAdmissionError"}

    def events(self, reason):
        selector = f"source={UNIT},reason={reason}"
        return [event["message"] for event in self.get("events", "--field-selector", selector)["items"]]

    def given(self, cards):
        """What a pod that asks for so many cards sees: their UUIDs, and their device nodes."""
        self.create(pod("look", cards, "nvidia-smi -L; ls /dev/nvidia[0-9]*"))
        self.until(lambda: self.pods()["look"]["phase"] in ("Succeeded", "Failed"))
        words = self.kubectl("logs", "look").replace(")", " ").split()
        self.kubectl("delete", "pod", "look")
        return {word for word in words if word.startswith("GPU-")}, {word for word in words if "/dev/" in word}

    def worker(self):
        """The Deployment's container, if it runs and has its card."""
        for name, status in self.pods("-l", "app=worker").items():
            if "GPU-" in self.kubectl("exec", name, "--", "nvidia-smi", "-L", check=False):
                return status.get("containerStatuses", [{}])[0].get("containerID")
        return None

    def started(self, unit=UNIT):
        return self.run(f"systemctl show --value -p InvocationID {unit}")


def pod(name, cards=1, script="sleep 9999", **spec):
    manifest = yaml.safe_load(EXAMPLE.read_text())
    manifest["metadata"] = {"name": name, "labels": {"app": name}}
    manifest["spec"] |= {"terminationGracePeriodSeconds": 0, **spec}
    container = manifest["spec"]["containers"][0]
    container |= {"image": "localhost/busybox:lab", "command": ["sh", "-c", script]}
    container["resources"]["limits"][GPU] = cards
    return manifest


def controller(kind, version, template, **spec):
    spec["template"] = {key: template[key] for key in ("metadata", "spec")}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": template["metadata"]["name"]}, "spec": spec}


@pytest.fixture(scope="module")
def node(lab, play, tmp_path_factory):
    lab.up([f"{HOST}=a100"])
    try:
        node = Node(lab, play, tmp_path_factory.mktemp("guardian"))
        play("site", node.inventory)
        node.until(lambda: node.get("serviceaccount", "default"))
        yield node
    finally:
        lab.down([HOST])


@pytest.fixture
def worker(node):
    if not node.get("deployment", "worker"):
        template = pod("worker", restartPolicy="Always")
        node.create(controller("Deployment", "apps/v1", template, selector={"matchLabels": {"app": "worker"}}))
    node.until(node.worker)
    return node.worker()


def test_a_pod_gets_one_card_by_its_uuid(node):
    assert node.allocatable() == "4"
    (uuid,), device_nodes = node.given(1)
    (address,) = (address for address, found in node.cards("uuid").items() if found == uuid)
    assert device_nodes == {f"/dev/nvidia{node.cards('minor')[address]}"}


def test_a_second_run_changes_nothing_and_a_removed_label_returns(node):
    before = node.started()
    node.kubectl("label", "node", HOST, "nvidia.com/gpu.product-", "nvidia.com/mig.config=all-disabled")
    assert node.role().recap[HOST]["changed"] == 0
    assert node.started() == before
    labels = node.get("node", HOST)["metadata"]["labels"]
    found = [labels[f"nvidia.com/{key}"] for key in ("gpu.product", "gpu.count", "gpu.present", "mig.config")]
    assert found == ["NVIDIA-A100-SXM4-40GB", "4", "true", "all-disabled"]


def test_g3_sick_cards_are_withdrawn_one_by_one_and_return(node):
    uuids = node.cards("uuid")
    node.run(f"lab-card lose {FIRST}; lab-card hang {SECOND}; lab-card xid {THIRD} 31; lab-card xid {FOURTH} 48")
    node.until(lambda: len(node.events("GpuFailed")) == 3)
    assert node.cards("state") == {FIRST: "failed", SECOND: "failed", THIRD: "ready", FOURTH: "failed"}

    # nvidia-ctk cannot list the cards now, and the spec must be made anew.
    node.run(f"systemctl stop {UNIT}; rm /run/cdi/gpufleet.io-gpu.json")
    output = " ".join(node.role().output.split())
    assert [f"GPU {address} ({uuid}) is not offered" in output for address, uuid in uuids.items()] == [1, 1, 0, 1]
    assert node.get("node", HOST)["status"]["capacity"][GPU] == "4"
    assert node.allocatable() == "1"
    assert node.given(1)[0] == {uuids[THIRD]}

    node.run(f"lab-card restore {FIRST}; lab-card unhang {SECOND}")
    node.until(lambda: len(node.events("GpuRecovered")) == 2)
    assert node.given(3)[0] == {uuids[FIRST], uuids[SECOND], uuids[THIRD]}
    node.run(f"systemctl stop {UNIT}; rm /run/{UNIT}/cards.json; systemctl start {UNIT}")
    assert set(node.cards("state").values()) == {"ready"}


def test_restarts_of_the_guardian_and_of_k3s_leave_a_running_pod_alone(node, worker):
    node.run(f"systemctl restart {UNIT}; systemctl stop k3s")
    before = node.started()
    assert "Kubelet has not registered" in node.role(extra_vars={"gpu_guardian_timeout": 1}, ok=False).output
    node.run("systemctl start k3s")
    assert node.role().recap[HOST]["changed"] == 0
    assert node.started() == before
    node.until(lambda: node.worker() == worker)
    assert len(node.given(1)[0]) == 1


def test_rejected_pods_are_cleared_away_unless_they_are_bare(node):
    node.run(f"systemctl stop {UNIT}")
    node.create(pod("bare", nodeName=HOST))
    node.create(controller("Job", "batch/v1", pod("job", nodeName=HOST), backoffLimit=0))
    node.until(lambda: len(node.rejected()) == 2)
    node.run(f"systemctl start {UNIT}")
    node.until(lambda: node.rejected() == {"bare"} and node.events("RejectedPodRemoved"))
    assert node.get("job", "job")["status"]["failed"] == 1
    node.kubectl("delete", "pod", "bare")


def test_after_a_reboot_the_deployment_runs_again_with_no_rejected_pod_left(node, worker):
    node.lab.reboot(HOST)
    node.until(lambda: node.worker() not in (None, worker))
    node.until(lambda: node.allocatable() == "4" and len(node.pods("-l", "app=worker")) == 1)
    assert not node.rejected()
    ready, k3s = node.run(
        f"systemctl show --value -p ActiveEnterTimestampMonotonic {UNIT};"
        "systemctl show --value -p ExecMainStartTimestampMonotonic k3s"
    ).split()
    assert 0 < int(ready) < int(k3s)
