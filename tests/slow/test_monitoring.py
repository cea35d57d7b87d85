"""Real Prometheus scrapes a server with cards and a lent machine, through the hub and the tunnels."""

# ruff: noqa: F811

import json
import re
import time

import pytest
import yaml

from lab import pods
from lab.prometheus import EXAMPLES, Prometheus
from lab.system import LabError, wait_until
from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play  # noqa: F401

SERVER, LENT = "monhub", "monnode"
PATIENCE, PROGRAM = 75, "/usr/local/bin/lab-program"
AUTHORITY = ("get", "secret", "-n", "gpufleet-system", "gpufleet-hub-tls")
AUTHORITY += ("-o", 'go-template={{index .data "ca.crt" | base64decode}}')


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    return tmp_path_factory.mktemp("monitoring") / "hosts.yml"


@pytest.fixture(scope="module")
def cluster(lab, play, inventory):
    def install(playbook, hosts, extra_vars):
        groups = yaml.safe_load(lab.inventory(hosts).read_text())
        groups["gpufleet_servers"]["hosts"] = {SERVER: None}
        groups["gpufleet_nodes"]["hosts"][LENT]["gpufleet_lent"] = True
        inventory.write_text(yaml.safe_dump(groups))
        play(playbook, inventory)

    with Cluster(lab, "mon").running(install, ["workstation", "trio"]) as made:
        yield made


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    key = json.loads(cluster.lab.run(SERVER, "gpufleet user add prometheus --role viewer -o json").stdout)["key"]
    hub, authority = f"{cluster.lab.host(SERVER).address}:8443", cluster.kubectl(*AUTHORITY).stdout
    with Prometheus(tmp_path_factory.mktemp("prometheus"), hub, key, authority, cluster.lab).running() as running:
        yield running


@pytest.fixture(scope="module")
def held(cluster):
    """The address and index of the lent machine's card that a pod of the pool `nlp` holds, and does not use."""

    def cards():
        node = json.loads(cluster.kubectl("get", "node", LENT, "-ojson").stdout)
        return [
            card for card in json.loads(node["metadata"]["annotations"]["gpufleet.io/cards"])["cards"] if card["pods"]
        ]

    cluster.lab.run(SERVER, "gpufleet pool set nlp --quota gpu=1")
    spec = pods.spec("sleep 9999", 1, LENT)
    spec["containers"][0]["resources"]["limits"] |= {"memory": "256Mi", "cpu": "100m"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "nlp", "name": "job"}, "spec": spec}
    cluster.kubectl("create", "-f-", input=json.dumps(pod))
    wait_until(cards, PATIENCE, "the pod to get a card")
    return cards()[0]


def eventually(cluster, server, read, expected):
    try:
        wait_until(lambda: read() == expected, PATIENCE, "Prometheus")
    except LabError:
        logs = "journalctl -n 15 -u 'gpufleet-tunnel@*' -u gpufleet-sshd -u gpufleet-hub -u gpufleet-worker; ss -ltn"
        said = [cluster.lab.run(host, logs, check=False).stdout for host in cluster.hosts]
        pytest.fail("\n".join([f"{read()} is not {expected}. {server.faults()}", *said]))


def attention(cluster):
    return [
        (each["kind"], each["node"]) for each in json.loads(cluster.lab.run(SERVER, "gpufleet attention -ojson").stdout)
    ]


def test_every_node_is_found_and_the_lent_one_tells_nothing_of_its_owners_work(cluster, server):
    cluster.lab.run(LENT, f"systemd-run -q --collect -u owner {PROGRAM} --use '4096 90'")
    up = dict.fromkeys([("capacity",), ("health",), (SERVER,), (LENT,)], 1)
    eventually(cluster, server, lambda: server.values("up", "instance"), up)
    busy = 'sum by (node) (gpufleet_guardian_card_state{state="busy"})'
    eventually(cluster, server, lambda: server.values(busy, "node"), {(SERVER,): 0, (LENT,): 1})
    assert server.values('count by (node, gpu) ({__name__=~"DCGM.*"})', "node", "gpu").keys() == {
        (SERVER, "0"),
        (SERVER, "1"),
    }
    listening = cluster.lab.run(SERVER, "ss -Hltn 'sport >= 22000 and sport < 30000'").stdout.splitlines()
    assert sorted(line.split()[3].partition(":")[0] for line in listening) == ["127.0.0.1"] * 2 + ["127.0.0.2"] * 2


def test_a_held_card_has_its_pod_and_pool_and_each_of_its_faults_an_alert(cluster, server, held):
    load = f'DCGM_FI_DEV_GPU_UTIL{{node="{LENT}"}}'
    eventually(
        cluster, server, lambda: server.values(load, "gpu", "pool", "pod"), {(str(held["index"]), "nlp", "job"): 0}
    )
    eventually(cluster, server, lambda: server.firing().keys(), {("BackupOld", ""), ("CardIdle", LENT)})
    put = "cd /run/lab-nvidia/cards/{}; echo {} >new; mv new {}".format
    cluster.lab.run(LENT, f"{put(held['address'], 95, 'temperature')}; {put(held['address'], 1, 'ecc_uncorrected')}")
    cluster.lab.run(SERVER, "lab-card lose 0000:61:00.0")
    of_card = {(name, LENT) for name in ("CardIdle", "CardHot", "CardMemoryErrors")}
    eventually(cluster, server, lambda: server.firing().keys(), {("BackupOld", ""), ("CardFailed", SERVER), *of_card})
    assert server.firing()["CardHot", LENT] == f"GPU {held['index']} of {LENT} is at 95 °C."
    assert attention(cluster) == [("card_failed", SERVER), ("backup_old", None)]


def lent_hours(cluster):
    found = json.loads(cluster.lab.run(SERVER, "gpufleet usage --since 2d --by pool,node,model -o json").stdout)
    assert {(row["pool"], row["node"], row["model"]) for row in found["rows"]} <= {
        ("nlp", LENT, "NVIDIA-A100-SXM4-40GB")
    }
    return found["lent_hours"]


@pytest.fixture(scope="module")
def backup(cluster, held, play, inventory):
    """With the hours that had been lent before it."""
    wait_until(lambda: lent_hours(cluster), PATIENCE, "the pod's first hours")
    hours, path = lent_hours(cluster), inventory.with_name("backup.tar.gz")
    play("backup", inventory, extra_vars={"backup_dest": str(path)})
    return path, hours


def test_a_backup_ends_its_alert(cluster, server, backup):
    eventually(cluster, server, lambda: ("BackupOld", "") in server.firing(), False)
    assert ("backup_old", None) not in attention(cluster)
    ends = server.values("gpufleet_certificate_end_timestamp_seconds", "certificate", "node")
    assert ends.keys() == {("hub", ""), ("admin", SERVER), ("authority", SERVER)}


def test_every_query_of_the_dashboard_returns_data(cluster, server, backup):
    def empty():
        return [query for query in queries if not server.values(query.replace("$node", ".*").replace("$pool", ".*"))]

    dashboard = json.loads((EXAMPLES / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    eventually(cluster, server, empty, [])
    choices = {}
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = server.ask(f"label/{label}/values", **{"match[]": series}, end=time.time())
    assert choices == {"node": [SERVER, LENT], "pool": ["nlp"]}


def test_the_lent_card_goes_dark_with_its_pod(cluster, server, held):
    cluster.kubectl("delete", "pod", "-n", "nlp", "job")
    eventually(cluster, server, lambda: server.values(f'count({{__name__=~"DCGM.*", node="{LENT}"}})'), {})
    assert server.values(f'up{{node="{LENT}"}}') == {(): 1}


def test_a_restore_brings_the_ledger_back(cluster, backup, play, inventory):
    path, hours = backup
    cluster.lab.run(SERVER, "lab-card restore 0000:61:00.0")
    wait_until(lambda: not attention(cluster), 3 * PATIENCE, "the card to recover")
    cluster.kubectl("delete", "usagerecords", "--all")
    assert lent_hours(cluster) < hours
    play("restore", inventory, extra_vars={"restore_src": str(path), "restore_allow_overwrite": True})
    assert lent_hours(cluster) >= hours
