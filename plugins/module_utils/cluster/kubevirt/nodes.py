"""Keeping KubeVirt's privileged handler off one node, with that node's own credential."""

from ...base.errors import Problem, Refused
from ...kube.client import KubeClient
from ...kube.objects import dig, listed
from ...kube.paths import NODES
from ...nodes import holds
from ...nodes.drain import UNFINISHED
from ...nodes.kubevirt_names import COMPONENT_LABEL, LEFT_OUT_LABEL

OWNER, OPERATOR = "owner", "operator"


def choose(api: KubeClient, name: str, enabled: bool, by: str) -> tuple[list[str], list[str]]:
    """Changes and warnings. Neither the owner nor the operator can undo the other's no."""
    standing = dig(holds.get_node(api, name), "metadata", "labels", LEFT_OUT_LABEL)
    if enabled and standing not in (None, by):
        who = OWNER if standing == OWNER else OPERATOR
        return [], [f"{name} runs no VMs, since its {who} has left KubeVirt out (label {LEFT_OUT_LABEL})."]
    if standing is None if enabled else standing in (by, OWNER):
        return [], []
    if not enabled:
        _refuse_to_orphan(api, name)
    api.patch(f"{NODES}/{name}", {"metadata": {"labels": {LEFT_OUT_LABEL: None if enabled else by}}})
    return [summary(enabled)], []


def summary(enabled: bool) -> str:
    return "let KubeVirt run on this node" if enabled else "keep KubeVirt off this node"


def _refuse_to_orphan(api: KubeClient, name: str) -> None:
    query = f"fieldSelector=spec.nodeName={name},{UNFINISHED}&labelSelector={COMPONENT_LABEL}=virt-launcher"
    found = (pod["metadata"] for pod in api.list_if_served(f"/api/v1/pods?{query}"))
    if names := [
        f"{each['namespace']}/{dig(each, 'annotations', 'kubevirt.io/domain') or each['name']}" for each in found
    ]:
        message = f"Without KubeVirt nothing would look after the virtual machines on {name}: {listed(names)}."
        raise Refused([Problem("kubevirt_has_vms", message, "End them first, with `gpufleet node pause --evict`.")])
