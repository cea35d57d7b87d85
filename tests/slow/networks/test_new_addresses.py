"""A server with no name and a node on one LAN, whose addresses change. The tests are the steps of one story."""

import json

import pytest

from lab import rewiring
from lab.playbook import counting_calls
from tests.slow.networks.conftest import Network

NODES_NEXT, SERVERS_NEXT, EXTERNAL = "10.77.0.201", "10.77.0.202", "10.77.0.203"
ONE_EXTERNAL = {
    "k3s_config": f"{{{{ {{'node-external-ip': '{EXTERNAL}'}} if 'gpufleet_nodes' in group_names else {{}} }}}}"
}


@pytest.fixture(scope="module")
def cluster(lab, play):
    with Network(lab, "na").running(play, ["server", "pascal"], ONE_EXTERNAL) as made:
        made.start_pods(*made.hosts)
        yield made


def containers(cluster):
    found = json.loads(cluster.kubectl("get", "pods", "-ojson").stdout)["items"]
    return {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["state"] for pod in found}


def test_an_external_address_that_is_dropped_leaves_the_node(cluster, play):
    assert cluster.addresses(cluster.node)["ExternalIP"] == EXTERNAL
    play("site", cluster.hosts)
    cluster.eventually(lambda: "ExternalIP" not in cluster.addresses(cluster.node), "the address to go")
    with counting_calls(cluster.lab) as (env, calls):
        run = play("site", cluster.hosts, env=env)
    assert not any(counts["changed"] for counts in run.recap.values()), dict(run.changes)
    assert calls[cluster.hub] <= 3 and calls[cluster.node] == 1


def test_a_node_whose_address_changes_is_back_unaided_and_its_pod_runs_on(cluster, lab):
    before = containers(cluster)
    rewiring.readdress(lab, cluster.node, NODES_NEXT)
    cluster.await_return(cluster.node, NODES_NEXT)
    assert containers(cluster) == before


def test_a_lone_server_whose_address_changes_is_named_by_the_doctor_and_back_after_one_run(cluster, lab, play):
    cluster.kubectl("create", "secret", "generic", "kept", "--from-literal=word=results")
    before, old = containers(cluster), lab.host(cluster.hub).address
    rewiring.readdress(lab, cluster.hub, SERVERS_NEXT)
    lab.run(cluster.hub, "systemctl restart --no-block k3s")
    stuck = "journalctl -u k3s | grep -q 'not a member of the etcd cluster'"
    cluster.eventually(lambda: lab.run(cluster.hub, stuck, check=False).returncode == 0, "k3s to be stuck")
    report = json.loads(lab.run(cluster.hub, "gpufleet node doctor --timeout 3 -o json", check=False).stdout)
    (check,) = (each for each in report["checks"] if each["name"] == "k3s")
    assert check["problems"][0]["code"] == "address_changed" and old in check["summary"]

    run = play("site", cluster.hosts)
    assert f"move this server from {old} to {SERVERS_NEXT}" in run.changes[cluster.hub]
    cluster.await_return(cluster.hub, SERVERS_NEXT)
    cluster.await_return(cluster.node, NODES_NEXT)
    assert cluster.kubectl("get", "secret", "kept", "-ojsonpath={.data.word}").stdout == "cmVzdWx0cw=="
    assert containers(cluster) == before
    lab.run(cluster.node, "gpufleet node doctor")
    run = play("site", cluster.hosts)
    assert not any(counts["changed"] for counts in run.recap.values()), dict(run.changes)


def test_site_fails_while_no_pod_can_resolve_a_name(cluster, play):
    scale = ("scale", "deployment/coredns", "-nkube-system")
    cluster.kubectl(*scale, "--replicas=0")
    cluster.kubectl("wait", "--for=delete", "pod", "-nkube-system", "-lk8s-app=kube-dns", "--timeout=60s")
    run = play("site", cluster.hosts, "--limit", cluster.hub, extra_vars={"k3s_timeout": 10}, ok=False)
    assert "No pod has resolved a name within 10 seconds" in run.results[cluster.hub][-1]["msg"]
    assert "dns-check" not in cluster.kubectl("get", "pods", "-nkube-system").stdout
