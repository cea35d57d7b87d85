"""The stand-in must be as open to abuse as k3s is, or no test could show a cure."""

import pytest

from lab.guest.k3s import cloud, coredns, flannel, local_path, packaged, provisioner

OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for file in packaged.manifests("10.43.0.10").values()
    for each in file
}
CLASS = OBJECTS["StorageClass", "local-path"]


def node(name, address="192.0.2.1", hostname=None):
    metadata = {"name": name, "annotations": {"k3s.io/internal-ip": address, "k3s.io/hostname": hostname or name}}
    return {"metadata": metadata, "status": {"addresses": cloud.addresses(metadata)}}


def claim(**spec):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1.5Ki"}}, **spec}
    return {"metadata": {"name": "data", "namespace": "pool", "uid": "1234"}, "spec": wanted}


def test_every_pod_runs_under_an_account_of_its_own():
    pods = [each["spec"]["template"]["spec"] for each in OBJECTS.values() if "template" in each.get("spec", {})]
    assert {pod["serviceAccountName"] for pod in pods} == {name for kind, name in OBJECTS if kind == "ServiceAccount"}


def test_coredns_forwards_nothing():
    assert "forward" not in OBJECTS["ConfigMap", "coredns"]["data"]["Corefile"]


def test_a_nodes_own_words_reach_the_hosts_file():
    nodes = {"a": node("a", hostname="example.org"), "b": node("b", "192.0.2.2 example.com")}
    assert coredns.hosts("", nodes) == "192.0.2.1 a example.org\n192.0.2.2 example.com b\n"


def test_labels_stand_in_for_missing_annotations():
    metadata = {"labels": {"k3s.io/hostname": "example.org"}, "annotations": {"k3s.io/internal-ip": "192.0.2.1"}}
    assert cloud.addresses(metadata)[-1] == {"type": "Hostname", "address": "example.org"}


def test_the_hosts_file_follows_moves_and_deletions_and_keeps_other_lines():
    before = "192.0.2.1 moved\n192.0.2.2 gone\n192.0.2.3 printer\n"
    nodes = {"moved": node("moved", "192.0.2.9"), "gone": {}}
    after = coredns.hosts(before, nodes)
    assert after == "192.0.2.3 printer\n192.0.2.9 moved\n"
    assert coredns.hosts(after, nodes) == after


def test_a_boot_renews_only_the_wireguard_key():
    first, second = (flannel.lease("wireguard-native", "192.0.2.1", boot) for boot in "12")
    assert [key.partition("/")[2] for key in first if first[key] != second[key]] == ["backend-data"]


def test_the_helper_pod_is_bound_to_the_volumes_node_under_the_provisioners_account():
    volume = local_path.volume_for(claim(), CLASS, node("gpu-1"), "/storage")
    pod = local_path.helper_pod("create", volume, local_path.node_of(volume))
    assert pod["metadata"] == {"name": "helper-pod-create-pvc-1234", "namespace": "kube-system"}
    assert (pod["spec"]["nodeName"], pod["spec"]["serviceAccountName"]) == ("gpu-1", local_path.ACCOUNT)
    assert pod["spec"]["containers"][0]["args"][:4] == ["-p", "/storage/pvc-1234_pool_data", "-s", "1536"]


@pytest.mark.parametrize("spec", [{"selector": {}}, {"accessModes": ["ReadWriteMany"]}, {"volumeMode": "Block"}])
def test_claims_that_local_path_refuses(spec):
    with pytest.raises(ValueError, match="support"):
        local_path.volume_for(claim(**spec), CLASS, node("gpu-1"), "/storage")


@pytest.mark.parametrize(
    ("policy", "phase", "spent"),
    [("Delete", "Released", True), ("Delete", "Bound", False), ("Retain", "Released", False)],
)
def test_only_a_released_volume_that_is_not_retained_is_torn_down(policy, phase, spent):
    volume = local_path.volume_for(claim(), CLASS | {"reclaimPolicy": policy}, node("gpu-1"), "/storage")
    assert provisioner.is_spent(volume | {"status": {"phase": phase}}) is spent
