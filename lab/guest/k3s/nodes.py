"""What a server does about Nodes: k3s' cloud controller, its own role labels, and tidying up after a deletion."""

import time
from collections.abc import Mapping

from . import kube, log, node_passwords
from .members import Members

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
ETCD = "node-role.kubernetes.io/etcd"

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_SWEEP_INTERVAL = 60


def run(api: kube.Client, own_name: str, roles: list[str], members: Members) -> None:
    known: dict[str, kube.Object] = {}
    next_sweep = 0.0
    for nodes in api.snapshots(kube.NODES):
        try:
            for name in known.keys() - nodes.keys():
                node_passwords.forget(api, name)
                if name != own_name and ETCD in known[name]["metadata"].get("labels", {}):
                    members.remove(name)
            known = nodes
            if time.monotonic() > next_sweep:
                node_passwords.forget_orphans(api, nodes)
                next_sweep = time.monotonic() + _SWEEP_INTERVAL
        except kube.ApiError as error:
            log.warning(f"Unable to remove node password: {error}")
        for name, node in nodes.items():
            try:
                _reconcile(api, node, roles if name == own_name else [])
            except kube.ApiError as error:
                if error.status not in (404, 409):  # After those two, the watch brings the newer state.
                    log.error(f"Failed to update node {name}: {error}")


def addresses(annotations: Mapping[str, str]) -> list[dict[str, str]]:
    kinds = {"InternalIP": "k3s.io/internal-ip", "ExternalIP": "k3s.io/external-ip", "Hostname": "k3s.io/hostname"}
    return [
        {"type": kind, "address": address}
        for kind, key in kinds.items()
        for address in annotations.get(key, "").split(",")
        if address
    ]


def _reconcile(api: kube.Client, node: kube.Object, roles: list[str]) -> None:
    metadata = node["metadata"]
    path = f"{kube.NODES}/{metadata['name']}"
    stated = addresses(metadata.get("annotations", {}))
    if not stated:
        return
    taints = node["spec"].get("taints", [])
    kept = [taint for taint in taints if taint["key"] != _UNINITIALIZED]
    labels = dict.fromkeys(roles, "true")
    if stated != node["status"].get("addresses"):
        api.call("PATCH", f"{path}/status", {"status": {"addresses": stated}})
    elif kept != taints:
        labels["node.kubernetes.io/instance-type"] = "k3s"
        patch = {
            "metadata": {"labels": labels, "resourceVersion": metadata["resourceVersion"]},
            "spec": {"taints": kept, "providerID": f"k3s://{metadata['name']}"},
        }
        api.call("PATCH", path, patch)
    elif labels.items() - metadata.get("labels", {}).items():
        api.call("PATCH", path, {"metadata": {"labels": labels}})
