"""Emptying the node, against a synthetic API server that holds one Node and one pod."""

import json
from contextlib import nullcontext

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.removal import containers, leave
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds


class Cluster(KubeClient):
    def __init__(self):
        self.node = {"metadata": {"name": "ws", "resourceVersion": "1", "annotations": {}}, "spec": {}}
        metadata = {"namespace": "ml", "name": "train", "uid": "1"}
        self.pods = [{"metadata": metadata, "spec": {"nodeName": "ws", "containers": []}}]

    def request(self, method, path, body=None):
        if method == "PATCH":
            merged = {**self.node["metadata"]["annotations"], **body["metadata"]["annotations"]}
            self.node["metadata"]["annotations"] = {key: value for key, value in merged.items() if value}
            self.node["spec"] = body["spec"]
        if path.endswith("/eviction"):
            self.pods = []
        if path.startswith("/api/v1/nodes?"):
            return {"items": [self.node]}
        return {"items": self.pods} if path.startswith("/api/v1/pods") else self.node


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    monkeypatch.setattr(leave, "connect", lambda host, kubeconfig: cluster)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    return cluster


def empty(host, force=False, seconds=0):
    plan = host.plan()
    leave.plan_emptying(plan, "ws", force, seconds, print)
    plan.apply()
    return plan


@pytest.mark.parametrize(
    ("earlier", "left", "words"),
    [(None, [], "takes work again"), ("gaming", ["gaming"], "still paused"), (leave.REASON, [], "takes work again")],
)
def test_a_refusal_lists_the_work_and_leaves_only_the_owners_own_hold(host, cluster, earlier, left, words):
    if earlier:
        holds.place(cluster, "ws", holds.OWNER, "", earlier)
    with pytest.raises(FleetError, match=f"(?s)pod ml/train.*{words}"):
        empty(host)
    assert [hold["reason"] for hold in holds.read(cluster.node)] == left
    assert cluster.pods


def test_force_evicts_under_a_hold(host, cluster):
    empty(host, force=True, seconds=60)
    assert not cluster.pods
    assert [hold["holder"] for hold in holds.read(cluster.node)] == [holds.OWNER]


@pytest.mark.parametrize(
    ("label", "seconds", "takes", "gives_up"),
    [
        ("virt-launcher", 60, 150, None),
        ("virt-launcher", 60, 999, 270),
        ("virt-launcher", 0, 150, 0),
        ("", 60, 150, 60),
    ],
)
def test_force_waits_for_a_guest_that_is_shutting_down(host, cluster, monkeypatch, label, seconds, takes, gives_up):
    cluster.pods[0]["metadata"] |= {"labels": {"kubevirt.io": label}, "deletionTimestamp": "2026-01-01T00:00:00Z"}
    slept = []

    def sleep(seconds):
        slept.append(seconds)
        cluster.pods = cluster.pods * (sum(slept) < takes)

    monkeypatch.setattr("time.sleep", sleep)
    monkeypatch.setattr("time.monotonic", lambda: sum(slept))
    with nullcontext() if gives_up is None else pytest.raises(FleetError, match=f"after {gives_up} seconds"):
        empty(host, force=True, seconds=seconds)
    assert sum(slept) == (takes if gives_up is None else gives_up)


def test_without_the_cluster_running_pods_need_force(host):
    labels = {"container-type": "container", "sandbox-namespace": "ml", "sandbox-name": "train"}
    config = {"annotations": {f"io.kubernetes.cri.{key}": value for key, value in labels.items()}}
    host.put(f"{containers.TASKS}/1/config.json", json.dumps(config))
    host.put(f"{containers.TASKS}/1/init.pid", "77")
    assert empty(host).warnings == []
    host.put("/proc/77/cgroup", "0::/kubepods/pod1/1")
    with pytest.raises(Refused, match="ml/train"):
        empty(host)
    assert "ml/train" in empty(host, force=True).warnings[0]


@pytest.mark.parametrize("namespace", ["kube-system", "kubevirt", "gpu-operator"])
@pytest.mark.parametrize("answers", [True, False])
def test_the_clusters_own_components_do_not_hold_up_a_lone_server(host, request, monkeypatch, namespace, answers):
    monkeypatch.setattr(containers, "running_pods", lambda host: [f"{namespace}/train"])
    if answers:
        cluster = request.getfixturevalue("cluster")
        cluster.node["metadata"]["labels"] = {"node-role.kubernetes.io/control-plane": "true"}
        cluster.pods[0]["metadata"]["namespace"] = namespace
    assert empty(host).warnings == []
