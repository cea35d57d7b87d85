"""Time-slicing as an admin uses it: by label, by command and from the inventory."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import yaml

from lab import pods
from lab.playbook import counting_calls
from lab.system import wait_until

pytestmark = pytest.mark.slow

GPU, SMALL, LABEL = "nvidia.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/device-plugin.config"
TAINT = f"{GPU}=Present:NoSchedule"
OURS = ("-l", "test=slices")
EXAMPLES = Path(__file__).parents[3] / "examples"
PATIENCE = 300


class Admin:
    def __init__(self, cluster):
        self.cluster = cluster

    def run(self, *arguments, check=True, **options):
        command = shlex.join(["/usr/local/bin/gpufleet", *arguments])
        return self.cluster.lab.run(self.cluster.hub, command, check=check, timeout=2 * PATIENCE, **options)

    def sharing(self, *arguments, **options):
        return json.loads(self.run("sharing", *arguments, "-o", "json", **options).stdout)

    def get(self, *arguments):
        return json.loads(self.cluster.kubectl("get", *arguments, "-o", "json").stdout)

    def allocatable(self, node):
        found = self.get("node", node)["status"]["allocatable"]
        return {name: int(count) for name, count in found.items() if name.startswith("nvidia.com/") and count != "0"}

    def await_slices(self, node, count):
        wait_until(lambda: self.allocatable(node).get(GPU, 0) == count, PATIENCE, f"{count} slices on {node}")

    def pods(self):
        return {pod["metadata"]["name"]: pod["status"] for pod in self.get("pods", *OURS)["items"]}

    def start(self, node, names):
        spec = pods.spec("trap exit TERM; nvidia-smi -L; sleep 9999 & wait", 1, node)
        items = [
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"test": "slices"}}, "spec": spec}
            for name in names
        ]
        self.cluster.kubectl(
            "create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )

    def await_pods(self, running, unschedulable):
        def there():
            found = self.pods().values()
            refused = sum(f"Insufficient {GPU}" in json.dumps(each.get("conditions")) for each in found)
            return (sum(each["phase"] == "Running" for each in found), refused) == (running, unschedulable)

        wait_until(there, PATIENCE, f"{running} running and {unschedulable} waiting pods")

    def delete(self, *which):
        self.cluster.kubectl("delete", "pods", *which)

    def restore(self):
        cluster = self.cluster
        self.delete(*OURS)
        cluster.kubectl("taint", "node", cluster.node, f"{TAINT}-", check=False)
        cluster.kubectl("label", "node", cluster.node, cluster.trio, f"{LABEL}-", "nvidia.com/mig.config-")
        cluster.kubectl("patch", "-n", "gpufleet-system", "configmap/gpufleet-sharing", "-p", '{"data": null}')
        for node, cards in ((cluster.node, 1), (cluster.trio, 3)):
            wait_until(lambda n=node, c=cards: self.allocatable(n) == {GPU: c}, PATIENCE, f"whole cards on {node}")


@pytest.fixture
def admin(cluster):
    made = Admin(cluster)
    yield made
    made.restore()


def test_ten_pods_share_one_card_through_a_change_of_count_and_the_owners_use(cluster, admin):
    node = cluster.node
    cluster.kubectl("label", "node", node, f"{LABEL}=time-slice-10")
    cluster.kubectl("taint", "node", node, TAINT)
    admin.await_slices(node, 10)
    ten = [f"slice-{number}" for number in range(10)]
    admin.start(node, ten)
    admin.await_pods(10, 0)
    admin.start(node, ["eleventh"])
    admin.await_pods(10, 1)

    def printed():
        found = re.findall(r"GPU-[0-9a-f-]{36}", cluster.kubectl("logs", *OURS, "--max-log-requests=11").stdout)
        return found if len(found) >= 10 else None

    wait_until(printed, PATIENCE, "every pod to print its card")
    (card,) = admin.sharing("show", node)["nodes"][0]["cards"]
    assert printed() == [card["uuid"]] * 10

    def containers():
        return {name: pod["containerStatuses"][0]["containerID"] for name, pod in admin.pods().items() if name in ten}

    before = containers()
    admin.sharing("set", node, "--time-slicing", "4")
    assert containers() == before
    admin.await_pods(10, 1)
    # Four are as many as the card may now have, whichever slices they hold.
    admin.delete(*ten[:6])
    wait_until(lambda: admin.get("node", node)["status"]["capacity"][GPU] == "4", PATIENCE, "four slices")
    admin.await_pods(4, 1)
    admin.delete(ten[6])
    admin.await_pods(4, 0)
    assert containers().items() < before.items()

    admin.delete(*OURS)
    cluster.lab.run(node, "systemd-run -q --collect -u slices-owner /usr/local/bin/lab-program")
    try:
        admin.await_slices(node, 0)
    finally:
        cluster.lab.run(node, "systemctl stop slices-owner")
    admin.await_slices(node, 4)


def test_the_playbook_gives_a_default_to_all_and_whole_cards_to_one_host(cluster, admin, play, tmp_path):
    groups = yaml.safe_load(cluster.lab.inventory(cluster.hosts).read_text())
    groups["gpufleet_nodes"]["vars"] = {"gpu_sharing_default_time_slicing": 4}
    groups["gpufleet_nodes"]["hosts"][cluster.node] |= {"gpu_sharing_time_slicing": 1}
    inventory = tmp_path / "inventory.yml"
    inventory.write_text(yaml.safe_dump(groups))

    def advertised():
        return [admin.allocatable(node) for node in (cluster.node, cluster.trio)]

    def changed(run):
        return {host for host, counts in run.recap.items() if counts["changed"]}

    refused = play("sharing", inventory, extra_vars={"gpu_sharing_time_slicing": 2.5}, ok=False)
    assert "is 2.5. Use a whole number from 1 (whole cards) to 61680" in refused.output
    checked = play("sharing", inventory, "--check", "--diff")
    assert f"{cluster.trio} is to advertise 12 {GPU}" in checked.output
    assert advertised() == [{GPU: 1}, {GPU: 3}]
    assert changed(play("sharing", inventory)) == changed(checked) >= {cluster.node}
    assert advertised() == [{GPU: 1}, {GPU: 12}]
    with counting_calls(cluster.lab) as (env, calls):
        assert changed(play("sharing", inventory, env=env)) == set()
    assert calls == dict.fromkeys(cluster.hosts, 1)


def test_verify_shows_slices_spread_over_the_cards_and_each_instance_alone(cluster, admin):
    def verified(*options):
        found = admin.sharing("verify", cluster.trio, "--image", pods.IMAGE, "--timeout", f"{PATIENCE}s", *options)
        assert admin.get("pods", "-l", "gpufleet.io/verify")["items"] == []
        return found["pods"]

    cards = admin.sharing("set", cluster.trio, "--time-slicing", "2")["nodes"][0]["cards"]
    assert Counter(uuid for pod in verified("--pods", "3") for uuid in pod["uuids"]) == {c["uuid"]: 1 for c in cards}

    for name in ("mig.yaml", "time-slicing.yaml"):
        admin.sharing("load", "/dev/stdin", input=(EXAMPLES / name).read_text())
    chosen = admin.sharing("set", cluster.trio, "--time-slicing", "notebooks", "--mig", "training-and-inference")
    expected = {f"{GPU}.shared": 8, f"{SMALL}.shared": 18, "nvidia.com/mig-2g.10gb": 1, "nvidia.com/mig-3g.20gb": 1}
    assert chosen["resources"] == admin.allocatable(cluster.trio) == expected
    seen = {pod["resource"]: pod["uuids"] for pod in verified("--pods", "1")}
    assert seen.pop(f"{GPU}.shared") == [cards[0]["uuid"]]
    assert len({uuid for (uuid,) in seen.values() if uuid.startswith("MIG-")}) == 3

    failed = admin.run("sharing", "verify", cluster.trio, "--pods", "1", "--image", "Not An Image", check=False)
    assert (failed.returncode, failed.stdout.count("It has not started")) == (1, 4)
    assert admin.get("pods", "-l", "gpufleet.io/verify")["items"] == []


def test_an_admin_who_has_only_a_login_chooses_through_the_hub(cluster, admin):
    admin.run("login", "--key-file", "-", input=(cluster.lab.directory / f"{cluster.hub}.admin-key").read_text())
    try:
        refused = admin.run("sharing", "set", cluster.node, "--mig", "all-1g.5gb", check=False)
        assert refused.returncode == 1 and "none has MIG" in refused.stderr
        assert "operation" in admin.sharing("set", cluster.node, "--time-slicing", "3")
        assert admin.allocatable(cluster.node) == {GPU: 3}
        assert admin.sharing("defaults", "--time-slicing", "2")["affected"] == [cluster.trio]
        assert admin.allocatable(cluster.trio) == {GPU: 6}
    finally:
        admin.run("logout")
