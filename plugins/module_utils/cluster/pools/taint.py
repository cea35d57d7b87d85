"""The taint that keeps pods without a GPU off GPU nodes, and the toleration that the others are given."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...base.errors import Denied
from ...kube.paths import NODES
from ...nodes.names import CARDS_ANNOTATION, NAMESPACE, SERVER_LABEL
from ...nodes.resources import WHOLE, is_gpu
from ..policy import Object, add, mutating_policy
from ..principal import ADMIN, Principal
from ..store import CONFIG_MAPS, Store, retrying
from . import expressions
from .outcome import Outcome, outcome
from .readiness import require_mutation

TAINT = {"key": WHOLE, "value": "Present", "effect": "NoSchedule"}
TOLERATION = {"key": WHOLE, "operator": "Exists", "effect": "NoSchedule"}
SETTING, _POLICY = "gpufleet-taint", "gpufleet-gpu-toleration"
# Marks the taint as ours, under a prefix that a kubelet cannot write. Its value is the format's version.
MARK, _FORMAT = "node-restriction.kubernetes.io/gpufleet-taint", "1"


def tolerating(version: str) -> list[Object]:
    """A VM's launcher pod asks for the VM's cards. At an update too, since `kubectl apply` replaces the whole list."""
    tolerates = (
        f"object.spec.?tolerations.orValue([]).exists(each, each.?key.orValue('') in ['', '{WHOLE}']"
        " && each.?operator.orValue('') == 'Exists' && each.?effect.orValue('') in ['', 'NoSchedule'])"
    )
    needed = f"{expressions.asks(expressions.is_gpu('name'))} && !{tolerates}"
    appended, first = add("'/spec/tolerations/-'", repr(TOLERATION)), add("'/spec/tolerations'", repr([TOLERATION]))
    spec = {**expressions.AGAIN_IF_CHANGED, "matchConditions": [{"name": "needed", "expression": needed}]}
    matched = {"resources": ["pods"], "operations": ["CREATE", "UPDATE"]}
    patch = f"has(object.spec.tolerations) ? [{appended}] : [{first}]"
    return mutating_policy(version, _POLICY, matched, spec, [patch], {})


def is_on(store: Store) -> bool:
    data = (store.api.get(CONFIG_MAPS, SETTING) or {}).get("data", {})
    if data.get("version", _FORMAT) != _FORMAT:
        raise Denied(409, "newer_format", f"The ConfigMap {SETTING} is of a later release. Upgrade gpufleet here.")
    return bool(data.get("enabled") == "true")


def describe(store: Store) -> dict[str, Any]:
    tainted = [node["metadata"]["name"] for node in store.api.list(NODES) if any(map(_has_key, _taints(node)))]
    return {"enabled": is_on(store), "nodes": tainted}


def switch(store: Store, caller: Principal, enabled: bool, *, dry_run: bool = False) -> Outcome:
    caller.require(ADMIN)
    before = is_on(store)
    if enabled:
        require_mutation(store, _POLICY, "the GPU taint")
    changes = [f"Turn the GPU taint {'on' if enabled else 'off'}"] * (before != enabled)
    if changes and not dry_run:
        data = {"version": _FORMAT, "enabled": str(enabled).lower()}
        metadata = {"name": SETTING, "namespace": NAMESPACE}
        store.api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        store.audit(caller, "taint.set", WHOLE, enabled=enabled)
    nodes = store.api.list(NODES)
    changes += follow(store, nodes, enabled, dry_run)
    warnings = [
        f"{node['metadata']['name']} is a server, and is not tainted: the cluster's own pods need a place to run."
        for node in nodes
        if enabled and _has_gpus(node) and SERVER_LABEL in _labels(node)
    ]
    return outcome(changes, {"enabled": before}, {"enabled": enabled}, warnings)


def follow(store: Store, nodes: list[Object], enabled: bool, dry_run: bool = False) -> list[str]:
    def write(name: str) -> None:
        if wanted := _wanted(store.api.get(NODES, name), enabled):
            store.api.replace(wanted)

    changes = []
    for node in nodes:
        if wanted := _wanted(node, enabled):
            name = node["metadata"]["name"]
            changes.append(f"Taint {name}" if MARK in _labels(wanted) else f"Take the taint off {name}")
            if not dry_run:
                retrying(partial(write, name))
    return changes


def _wanted(node: Object | None, enabled: bool) -> Object | None:
    """None if it is right. Someone else's taint of that key stays as it is, and a node cannot shed ours."""
    if not node or _labels(node).get(MARK, _FORMAT) != _FORMAT:
        return None
    labels, taints = dict(_labels(node)), _taints(node)
    if enabled and SERVER_LABEL not in labels and (MARK in labels or _has_gpus(node)):
        if any(map(_has_key, taints)):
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


def _has_key(taint: Object) -> bool:
    """A Node holds one taint for each key and effect."""
    return (taint["key"], taint["effect"]) == (TAINT["key"], TAINT["effect"])


def _labels(node: Object) -> dict[str, Any]:
    return dict(node["metadata"].get("labels", {}))
