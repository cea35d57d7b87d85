"""Telling a tenant that the node of their volume has left, and keeping an empty folder from passing for their data."""

from __future__ import annotations

import json
from contextlib import suppress

from ...kube.client import Json, KubeClient
from ...kube.errors import ApiRefused, Conflict, NotFound
from ...kube.objects import event
from ...nodes.names import K3S_DATA
from . import volumes

MARK = "gpufleet.io/volume"
FORMAT = 1
GONE, UNCONFIRMED, FOUND = "node-gone", "unconfirmed", "found"
VOLUMES = "/api/v1/persistentvolumes"
# A volume's successor waits here while the volume is replaced. Neither the hub nor a node can write there.
SUCCESSORS = "/api/v1/namespaces/kube-system/configmaps"
SUCCESSOR_LABEL = "gpufleet.io/volume-successor"
_EVENTS = {
    GONE: (
        "Warning",
        "VolumeNodeGone",
        "The node {node} has left the cluster, and this claim's data is in {path} on its disk, unless its owner has "
        "deleted it. No pod can use the claim until that machine joins again under the same name.",
    ),
    UNCONFIRMED: (
        "Warning",
        "VolumeUnconfirmed",
        "A machine has joined as {node} again. A pod starts with this claim only if {path} is still there. If it "
        "reports FailedMount instead, the data was deleted or this is another machine: delete the claim, and make a "
        "new one.",
    ),
    FOUND: ("Normal", "VolumeFound", "A pod has started with this claim on {node}, so {path} is there."),
}


def follow_volumes(api: KubeClient, nodes: list[Json]) -> list[str]:
    """Every server may run it at once, and a run that is cut short is finished by the next."""
    present = {
        name: node
        for node in nodes
        for name in (node["metadata"]["name"], (node["metadata"].get("labels") or {}).get(volumes.HOSTNAME))
    }
    bound = _claimed(api)
    for volume in bound:
        if volumes.node_of(volume) not in present and _would_pretend(volume):
            _announce_successor(api, volume)
    waiting = api.list(f"{SUCCESSORS}?labelSelector={SUCCESSOR_LABEL}%3D{FORMAT}")
    changes = [_replace(api, record) for record in waiting]
    bound = _claimed(api) if waiting else bound
    listed = api.list("/api/v1/persistentvolumeclaims") if bound else []
    claims = {claim["metadata"]["uid"]: claim for claim in listed}
    for volume in bound:
        if claim := claims.get(volume["spec"]["claimRef"]["uid"]):
            changes += _mark(api, volume, claim, present.get(volumes.node_of(volume)))
    return changes


def _claimed(api: KubeClient) -> list[Json]:
    """A successor is not yet Bound, but already names its claim."""
    return [
        volume
        for volume in api.list(VOLUMES)
        if volumes.node_of(volume)
        and volume["spec"].get("claimRef", {}).get("uid")
        and volume["status"].get("phase") not in ("Released", "Failed")
    ]


def _would_pretend(volume: Json) -> bool:
    """A claim can ask local-path for a hostPath volume, whose folder is made anew wherever it is missing."""
    metadata, source = volume["metadata"], volume["spec"].get("hostPath")
    if not source or source.get("type", "") not in ("", "DirectoryOrCreate") or metadata.get("deletionTimestamp"):
        return False
    maker = (metadata.get("annotations") or {}).get("pv.kubernetes.io/provisioned-by")
    return bool(maker == "rancher.io/local-path" or source["path"].startswith(f"{K3S_DATA}/storage/"))


def _announce_successor(api: KubeClient, volume: Json) -> None:
    """A volume's source cannot be changed, so one of the same name, for the same claim, takes its place."""
    metadata, spec = volume["metadata"], volume["spec"]
    successor = {
        "metadata": {key: metadata[key] for key in ("name", "labels", "annotations") if key in metadata},
        "spec": {**spec, "hostPath": {**spec["hostPath"], "type": "Directory"}},
    }
    record = {
        "metadata": {"name": f"gpufleet-volume-{metadata['uid']}", "labels": {SUCCESSOR_LABEL: str(FORMAT)}},
        "data": {"uid": metadata["uid"], "successor": json.dumps(successor)},
    }
    with suppress(Conflict):
        api.request("POST", SUCCESSORS, record)


def _replace(api: KubeClient, record: Json) -> str:
    uid, successor = record["data"]["uid"], json.loads(record["data"]["successor"])
    name = successor["metadata"]["name"]
    path = f"{VOLUMES}/{name}"
    going = None
    with suppress(NotFound, Conflict):
        going = api.request("DELETE", path, {"preconditions": {"uid": uid}})
    if going:
        # It is still bound, so Kubernetes would wait for its claim to go.
        version = going["metadata"].get("resourceVersion")
        with suppress(NotFound):
            api.patch(path, {"metadata": {"resourceVersion": version, "finalizers": None}})
    with suppress(Conflict):
        api.request("POST", VOLUMES, successor)
    if api.read(path)["metadata"]["uid"] != uid:
        api.delete(SUCCESSORS, record["metadata"]["name"])
    return f"The volume {name} is mounted only where its folder exists."


def _mark(api: KubeClient, volume: Json, claim: Json, node: Json | None) -> list[str]:
    metadata, before = claim["metadata"], _read_mark(claim)
    version = before.get("version")
    if (node and MARK not in (metadata.get("annotations") or {})) or (isinstance(version, int) and version > FORMAT):
        return []
    state = GONE if not node else FOUND if _was_mounted(api, claim, node) else UNCONFIRMED
    if state == before.get("state") and state != FOUND:
        return []
    name, (kind, reason, text) = volumes.node_of(volume), _EVENTS[state]
    message = text.format(node=name, path=volumes.summary(volume)["path"])
    mark = None if state == FOUND else json.dumps({"version": FORMAT, "state": state, "node": name, "message": message})
    namespace = f"/api/v1/namespaces/{metadata['namespace']}"
    path = f"{namespace}/persistentvolumeclaims/{metadata['name']}"
    with suppress(NotFound):
        api.patch(path, {"metadata": {"annotations": {MARK: mark}}})
    about = {"kind": "PersistentVolumeClaim"} | {key: metadata[key] for key in ("namespace", "name", "uid")}
    # Named by the claim as it was read, so that several servers make one event.
    unique = f"{metadata['uid']}.{metadata['resourceVersion']}.{state}"
    # A namespace that is being deleted takes no event.
    with suppress(ApiRefused):
        api.create(event(unique, about, {"component": "gpufleet-worker"}, kind, reason, message))
    return [f"{metadata['namespace']}/{metadata['name']}: {message}"]


def _read_mark(claim: Json) -> Json:
    """Its tenant can write anything there."""
    try:
        return dict(json.loads(claim["metadata"]["annotations"][MARK]))
    except (KeyError, RecursionError, TypeError, ValueError):
        return {}


def _was_mounted(api: KubeClient, claim: Json, node: Json) -> bool:
    """Whether a pod has come to run with it since this Node was made."""
    metadata = claim["metadata"]
    query = f"fieldSelector=spec.nodeName%3D{node['metadata']['name']}"
    return any(
        pod["status"].get("phase") in ("Running", "Succeeded")
        and pod["status"].get("startTime", "") >= node["metadata"]["creationTimestamp"]
        and metadata["name"] in _claims_of(pod)
        for pod in api.list(f"/api/v1/namespaces/{metadata['namespace']}/pods?{query}")
    )


def _claims_of(pod: Json) -> set[str]:
    """Kubelet mounts only the volumes that a container uses."""
    spec = pod["spec"]
    used = {mount["name"] for container in spec["containers"] for mount in container.get("volumeMounts") or []}
    mounted = (volume for volume in spec.get("volumes") or [] if volume["name"] in used)
    return {volume["persistentVolumeClaim"]["claimName"] for volume in mounted if "persistentVolumeClaim" in volume}
