"""Which lent nodes get a virt-handler, and who may call one. Its account and keys lie open to the node's owner."""

from collections.abc import Sequence
from contextlib import suppress

from ..kube.client import Json, KubeClient
from ..kube.errors import ApiRefused, NotFound
from ..kube.objects import labels_of
from ..kube.paths import NODES
from .drain import LAUNCHER, UNFINISHED
from .kubevirt_names import (
    API,
    COMPONENT_LABEL,
    HANDLER,
    LEFT_OUT_LABEL,
    MANAGED_BY,
    NAMESPACE,
    RESOURCE_PATH,
    US,
    VM_CARDS_LABEL,
    is_managed,
)
from .names import LENT_LABEL
from .vfio import passthrough_states

CONSOLE_PORT, METRICS_PORTS = 8186, (8443, 8187)
# A migration's target listens on whichever ports the kernel gives it.
_MIGRATION_PORTS = {"port": CONSOLE_PORT + 1, "endPort": 65535}


def follow_handlers(api: KubeClient, nodes: Sequence[Json]) -> list[str]:
    return mark(api, nodes) if is_managed(api.get(RESOURCE_PATH)) else []


def mark(api: KubeClient, nodes: Sequence[Json]) -> list[str]:
    """Label the lent nodes that have a card in vfio mode. A handler that is there stays until its last VM has ended."""
    lent = {node["metadata"]["name"]: node for node in nodes if LENT_LABEL in labels_of(node)}
    marked = {node["metadata"]["name"] for node in nodes if VM_CARDS_LABEL in labels_of(node)}
    wanted = {name for name, node in lent.items() if passthrough_states.in_vfio(node)}
    if lent.keys() - wanted:
        wanted |= lent.keys() & (marked | _hosts(api, HANDLER, f"/namespaces/{NAMESPACE}")) & _hosts(api, LAUNCHER)
    changes = []
    for name in sorted(wanted ^ marked):
        changes.append(f"let {HANDLER} run on {name}" if name in wanted else f"take {HANDLER} off {name}")
        patch = {"metadata": {"labels": {VM_CARDS_LABEL: "true" if name in wanted else None}}}
        with suppress(NotFound):
            api.patch(f"{NODES}/{name}", patch)
    return changes


def comes_with_a_card(api: KubeClient, node: Json) -> bool:
    """Whether a handler will follow a card into vfio mode. KubeVirt lets any credential read its resource."""
    with suppress(ApiRefused):
        if LENT_LABEL in labels_of(node) and LEFT_OUT_LABEL not in labels_of(node):
            return is_managed(api.get(RESOURCE_PATH))
    return False


def network_policy() -> Json:
    def pods(component: str) -> Json:
        return {"matchLabels": {COMPONENT_LABEL: component}}

    ingress = [
        {"from": [{"podSelector": pods(API)}], "ports": [{"port": CONSOLE_PORT}]},
        {"from": [{"podSelector": pods(HANDLER)}], "ports": [_MIGRATION_PORTS]},
        {"ports": [{"port": port} for port in METRICS_PORTS]},
    ]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": f"{US}-{HANDLER}", "namespace": NAMESPACE, "labels": {MANAGED_BY: US}},
        "spec": {"podSelector": pods(HANDLER), "policyTypes": ["Ingress"], "ingress": ingress},
    }


def _hosts(api: KubeClient, component: str, scope: str = "") -> set[str]:
    query = f"fieldSelector={UNFINISHED}&labelSelector={COMPONENT_LABEL}={component}"
    return {pod["spec"].get("nodeName", "") for pod in api.list_if_served(f"/api/v1{scope}/pods?{query}")}
