"""Whether the cluster's own components could leave a server."""

from collections.abc import Collection

from ..kube.client import Json, KubeClient
from ..kube.errors import Forbidden
from ..kube.objects import is_ready, labels_of, name_of
from ..kube.paths import NODES
from .names import SERVER_LABEL


def among(api: KubeClient, names: Collection[str]) -> set[str]:
    """Those of these nodes that are servers, while no other server takes pods.

    A kubelet's credential reads only its own Node, so with one a server always counts as the last.
    """
    try:
        nodes = api.list(NODES, labelSelector=SERVER_LABEL) if names else []
    except Forbidden:
        nodes = [node for name in names if (node := api.get(NODES, name))]
    servers = {name_of(node): node for node in nodes if SERVER_LABEL in labels_of(node)}
    taking = {name for name, node in servers.items() if _takes_pods(node)}
    return {name for name in names if name in servers and taking <= {name}}


def _takes_pods(node: Json) -> bool:
    spec = node.get("spec", {})
    repelling = {taint["key"] for taint in spec.get("taints") or [] if taint["effect"] != "PreferNoSchedule"}
    return is_ready(node) and not spec.get("unschedulable") and repelling <= {SERVER_LABEL, "CriticalAddonsOnly"}
