"""Volumes made as local-path makes them, with Kubernetes' own controllers, and a node that leaves."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import lost_volumes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration.lost_volumes import (
    MARK,
    SUCCESSORS,
    VOLUMES,
)
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.service import removal
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from lab.control_plane import USUAL_CONTROLLERS
from lab.system import wait_until
from tests.kube_fakes import Answering

DEFAULT = "/api/v1/namespaces/default"


@pytest.fixture(scope="module")
def plane_options():
    return {"controllers": (*USUAL_CONTROLLERS, "persistentvolume-binder", "pv-protection", "pvc-protection")}


def add_volume(fleet, node, kind="local", folder="/var/lib/rancher/k3s/storage"):
    """The claim has its node's name. Returns the volume's path in the API."""
    size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": "local-path"}
    claim = {"metadata": {"name": node}, "spec": {**shared, "resources": {"requests": size}}}
    uid = fleet.api.request("POST", f"{DEFAULT}/persistentvolumeclaims", claim)["metadata"]["uid"]
    source = {"path": f"{folder}/pvc-{uid}_default_{node}"} | ({} if kind == "local" else {"type": "DirectoryOrCreate"})
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec = {**shared, "capacity": size, kind: source, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    spec["claimRef"] = {"namespace": "default", "name": node, "uid": uid}
    spec["persistentVolumeReclaimPolicy"] = "Delete"
    fleet.api.request("POST", VOLUMES, {"metadata": {"name": f"pvc-{uid}"}, "spec": spec})
    await_bound(fleet, node, f"{VOLUMES}/pvc-{uid}")
    return f"{VOLUMES}/pvc-{uid}"


def await_bound(fleet, node, volume):
    def bound():
        return {found["status"]["phase"] for found in (claim_of(fleet, node), fleet.api.request("GET", volume))}

    wait_until(lambda: bound() == {"Bound"}, 120, "the claim to be bound")


def claim_of(fleet, node):
    return fleet.api.request("GET", f"{DEFAULT}/persistentvolumeclaims/{node}")


def state(fleet, node):
    return json.loads(claim_of(fleet, node)["metadata"]["annotations"].get(MARK, "{}")).get("state")


def follow(fleet, api=None):
    return lost_volumes.follow_volumes(api or fleet.api, fleet.api.request("GET", "/api/v1/nodes")["items"])


def test_a_claim_is_marked_from_its_nodes_leaving_until_a_pod_has_found_its_data(fleet):
    node = fleet.add_node()
    volume = add_volume(fleet, node)
    assert follow(fleet) == []
    [listed] = removal.list_volumes(Context(fleet.store.api, Principal("node", node)), node)
    assert (listed["namespace"], listed["claim"], listed["size"]) == ("default", node, "1Gi")
    with pytest.raises(Denied):
        removal.list_volumes(Context(fleet.store.api, Principal("node", "another")), node)

    fleet.api.request("DELETE", f"/api/v1/nodes/{node}")
    assert listed["path"] in follow(fleet)[0]
    assert (state(fleet, node), follow(fleet)) == ("node-gone", [])

    fleet.api.request("POST", "/api/v1/nodes", {"metadata": {"name": node}})
    container = {"name": "job", "image": "job", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    mounted = [{"name": "data", "persistentVolumeClaim": {"claimName": node}}]
    spec = {"nodeName": node, "containers": [container], "volumes": mounted}
    pod = fleet.api.request("POST", f"{DEFAULT}/pods", {"metadata": {"name": node}, "spec": spec})
    follow(fleet)
    assert state(fleet, node) == "unconfirmed"

    running = {"phase": "Running", "startTime": pod["metadata"]["creationTimestamp"]}
    fleet.api.request("PATCH", f"{DEFAULT}/pods/{node}/status", {"status": running})
    follow(fleet)
    assert (state(fleet, node), follow(fleet)) == (None, [])
    events = fleet.api.request("GET", f"{DEFAULT}/events?fieldSelector=involvedObject.name%3D{node}")["items"]
    told = sorted(event["reason"] for event in events if event["source"].get("component") == "gpufleet-worker")
    assert told == ["VolumeFound", "VolumeNodeGone", "VolumeUnconfirmed"]
    await_bound(fleet, node, volume)


@pytest.mark.parametrize("cut_before", [None, ("PATCH", VOLUMES), ("POST", VOLUMES), ("DELETE", SUCCESSORS)])
def test_a_volume_whose_node_left_no_longer_makes_an_empty_folder(fleet, cut_before):
    def answer(method, path, body=None):
        if method == cut_before[0] and path.startswith(cut_before[1]):
            raise ApiUnreachable
        return fleet.api.request(method, path, body)

    node = fleet.add_node()
    volume = add_volume(fleet, node, "hostPath")
    before = fleet.api.request("GET", volume)["spec"]
    follow(fleet)
    assert fleet.api.request("GET", volume)["spec"] == before

    fleet.api.request("DELETE", f"/api/v1/nodes/{node}")
    if cut_before:
        with pytest.raises(ApiUnreachable):
            follow(fleet, Answering(answer))
    follow(fleet)
    await_bound(fleet, node, volume)
    assert fleet.api.request("GET", volume)["spec"] == before | {"hostPath": before["hostPath"] | {"type": "Directory"}}
    assert state(fleet, node) == "node-gone"
    assert follow(fleet) == []


def test_an_admins_own_host_path_volume_stays_as_it_is(fleet):
    volume = add_volume(fleet, "not-yet-joined", "hostPath", "/srv/scratch")
    follow(fleet)
    assert fleet.api.request("GET", volume)["spec"]["hostPath"]["type"] == "DirectoryOrCreate"
