"""What a server does about Nodes: its own role labels, and tidying up after a deletion."""

import time

from . import kube, log, node_passwords
from .members import Members

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
ETCD = "node-role.kubernetes.io/etcd"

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
        try:
            labels = dict.fromkeys(roles, "true")
            if own_name in nodes and labels.items() - nodes[own_name]["metadata"].get("labels", {}).items():
                api.call("PATCH", f"{kube.NODES}/{own_name}", {"metadata": {"labels": labels}})
        except kube.ApiError as error:
            log.error(f"Failed to set the roles of node {own_name}: {error}")
