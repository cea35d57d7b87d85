"""The taint that keeps pods without a GPU off GPU nodes, and the toleration that the others are given."""

from __future__ import annotations

from functools import partial

from ...base.errors import Denied
from ...kube.client import KubeClient
from ...kube.objects import config_map, labels_of
from ...kube.paths import NODES
from ...nodes.names import CARDS_ANNOTATION, NAMESPACE, SERVER_LABEL
from ...nodes.resources import WHOLE, is_gpu
from .. import cel
from ..policy import Object, add, mutating_policy
from ..store import CONFIG_MAPS, retrying

TAINT = {"key": WHOLE, "value": "Present", "effect": "NoSchedule"}
TOLERATION = {"key": WHOLE, "operator": "Exists", "effect": "NoSchedule"}
SETTING, POLICY = "gpufleet-taint", "gpufleet-gpu-toleration"
# Marks the taint as ours, under a prefix that a kubelet cannot write. Its value is the format's version.
MARK, _FORMAT = "node-restriction.kubernetes.io/gpufleet-taint", "1"


def tolerating(version: str) -> list[Object]:
    """A VM's launcher pod asks for the VM's cards. At an update too, since `kubectl apply` replaces the whole list."""
    tolerates = (
        f"object.spec.?tolerations.orValue([]).exists(each, each.?key.orValue('') in ['', '{WHOLE}']"
        " && each.?operator.orValue('') == 'Exists' && each.?effect.orValue('') in ['', 'NoSchedule'])"
    )
    needed = f"{cel.asks(cel.is_gpu('name'))} && !{tolerates}"
    appended, first = add("'/spec/tolerations/-'", repr(TOLERATION)), add("'/spec/tolerations'", repr([TOLERATION]))
    spec = {**cel.AGAIN_IF_CHANGED, "matchConditions": [{"name": "needed", "expression": needed}]}
    matched = {"resources": ["pods"], "operations": ["CREATE", "UPDATE"]}
    patch = f"has(object.spec.tolerations) ? [{appended}] : [{first}]"
    return mutating_policy(version, POLICY, matched, spec, [patch], {})


def is_on(api: KubeClient) -> bool:
    data = (api.get(CONFIG_MAPS, SETTING) or {}).get("data", {})
    if data.get("version", _FORMAT) != _FORMAT:
        raise Denied(409, "newer_format", f"The ConfigMap {SETTING} is of a later release. Upgrade gpufleet here.")
    return bool(data.get("enabled") == "true")


def setting(enabled: bool) -> Object:
    return config_map(NAMESPACE, SETTING, {"version": _FORMAT, "enabled": str(enabled).lower()})


def is_tainted(node: Object) -> bool:
    """A Node holds one taint for each key and effect."""
    return any((each["key"], each["effect"]) == (TAINT["key"], TAINT["effect"]) for each in _taints(node))


def is_exempt(node: Object) -> bool:
    return _has_gpus(node) and SERVER_LABEL in labels_of(node)


def follow(api: KubeClient, nodes: list[Object], enabled: bool) -> list[str]:
    def write(name: str) -> None:
        if wanted := _wanted(api.get(NODES, name), enabled):
            api.replace(wanted)

    changes = []
    for node in nodes:
        if wanted := _wanted(node, enabled):
            name = node["metadata"]["name"]
            changes.append(f"Taint {name}" if MARK in labels_of(wanted) else f"Take the taint off {name}")
            retrying(partial(write, name))
    return changes


def _wanted(node: Object | None, enabled: bool) -> Object | None:
    """None if it is right. Someone else's taint of that key stays as it is, and a node cannot shed ours."""
    if not node or labels_of(node).get(MARK, _FORMAT) != _FORMAT:
        return None
    labels, taints = dict(labels_of(node)), _taints(node)
    if enabled and SERVER_LABEL not in labels and (MARK in labels or _has_gpus(node)):
        if is_tainted(node):
            return None
        labels[MARK], taints = _FORMAT, [*taints, TAINT]
    elif labels.pop(MARK, None):
        taints = [each for each in taints if each != TAINT]
    else:
        return None
    return {**node, "metadata": {**node["metadata"], "labels": labels}, "spec": {**node["spec"], "taints": taints}}


def _has_gpus(node: Object) -> bool:
    capacity = node.get("status", {}).get("capacity", {})
    counted = any(is_gpu(name) and amount != "0" for name, amount in capacity.items())
    return counted or CARDS_ANNOTATION in node["metadata"].get("annotations", {})


def _taints(node: Object) -> list[Object]:
    return list(node["spec"].get("taints", []))
