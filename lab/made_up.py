"""Nodes, pods and quotas that no kubelet stands behind, for tests and benchmarks of the capacity numbers."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

if TYPE_CHECKING:
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage.days import Lender

Object = dict[str, Any]
GPU = "nvidia.com/gpu"
FOR_VMS = "vm.gpufleet.io/10de-20b0"
A100 = "NVIDIA-A100-SXM4-40GB"


def node(
    name: str,
    capacity: Mapping[str, object] | None = None,
    *,
    healthy: Mapping[str, object] | None = None,
    labels: Mapping[str, object] | None = None,
    cards: Sequence[Mapping[str, Any]] | None = None,
    ready: str = "True",
    ip: str = "192.0.2.11",
    **spec: object,
) -> Object:
    """`labels` are NVIDIA's, without their prefix. Each of `cards` has what differs from a free whole card."""
    listed = {key: str(value) for key, value in {"cpu": 64, "memory": "512Gi", "pods": 110, **(capacity or {})}.items()}
    annotations = {}
    if cards is not None:
        document = {"version": 1, "cards": [{**_card(name, index), **card} for index, card in enumerate(cards)]}
        annotations["gpufleet.io/cards"] = json.dumps(document)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "creationTimestamp": "2020-01-01T00:00:00Z",
            "labels": {f"nvidia.com/{key}": str(value) for key, value in (labels or {}).items()},
            "annotations": annotations,
        },
        "spec": spec,
        "status": {
            "capacity": listed,
            "allocatable": {**listed, **{key: str(value) for key, value in (healthy or {}).items()}},
            "addresses": [{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": ip}],
            # Long after any real creation, or a node that is not ready would be one that has just joined.
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": "2100-01-01T00:00:00Z"}],
        },
    }


def with_modes(made: Object, modes: Sequence[str], runs_vms: bool = True) -> Object:
    """A node of A100s as it is with its cards in these modes. One that ends in `?` may change on demand."""
    annotations, in_vfio = made["metadata"]["annotations"], [mode.startswith("vfio") for mode in modes]
    cards = json.loads(annotations["gpufleet.io/cards"])["cards"]
    facts = [
        {key: card[key] for key in ("address", "pci_id", "uuid", "name")}
        | {"mode": mode.rstrip("?"), "ok": True, "kept": False}
        | dict.fromkeys(("allowed", "on_demand"), mode.endswith("?"))
        for card, mode in zip(cards, modes)  # noqa: B905 - Python 3.9 has no `strict`.
    ]
    annotations["gpufleet.io/passthrough"] = json.dumps({"version": 1, "iommu": True, "kvm": True, "cards": facts})
    left = [card for at, card in enumerate(cards) if not in_vfio[at]]
    annotations["gpufleet.io/cards"] = json.dumps({"version": 1, "cards": left})
    devices = {f"devices.kubevirt.io/{name}": "1k" for name in ("kvm", "tun", "vhost-net") if runs_vms}
    for side, listed in (("capacity", left), ("allocatable", [card for card in left if card["state"] == "free"])):
        whole = str(sum(card["replicas"] for card in listed))
        made["status"][side] |= {**devices, GPU: whole, FOR_VMS: str(sum(in_vfio))}
    return made


def container(name: str = "main", asks: Mapping[str, object] | None = None, **more: object) -> Object:
    limits = {key: str(value) for key, value in (asks or {}).items()}
    return {"name": name, "image": "example.invalid/job", "resources": {"limits": limits}, **more}


def pod(
    name: str,
    on: str = "",
    asks: Mapping[str, object] | None = None,
    *,
    phase: str = "Running",
    namespace: str = "default",
    **spec: object,
) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"containers": [container(asks=asks)], **({"nodeName": on} if on else {}), **spec},
        "status": {"phase": phase},
    }


def quota(namespace: str, hard: Mapping[str, object], name: str = "gpus", **spec: object) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"hard": {key: str(value) for key, value in hard.items()}, **spec},
    }


def create(api: KubeClient, *objects: Object) -> None:
    """With their status. A Node loses the taint that admission gives each new one, as it would once it is ready."""
    for found in objects:
        namespace = found["metadata"].get("namespace")
        path = f"/api/v1{f'/namespaces/{namespace}' if namespace else ''}/{found['kind'].lower()}s"
        api.request("POST", path, found)
        path += f"/{found['metadata']['name']}"
        if found["kind"] == "Node":
            api.request("PATCH", path, {"spec": {"taints": found["spec"].get("taints")}})
        elif found["kind"] == "Pod" and found["status"] != {"phase": "Pending"}:
            api.request("PATCH", f"{path}/status", {"status": found["status"]})


def _card(node_name: str, index: int) -> Object:
    return {
        "address": f"0000:{index + 1:02x}:00.0",
        "uuid": f"GPU-{node_name}-{index}",
        "name": "NVIDIA A100-SXM4-40GB",
        "state": "free",
        "reason": "",
        "pods": [],
        "index": index,
        "pci_id": "10de:20b0",
        "memory_mib": 40960,
        "resource": GPU,
        "replicas": 1,
    }


def usage(api: KubeClient, day: str, hours: Mapping[tuple[str, str, str, str, Lender], float]) -> None:
    """A whole day in the ledger. `hours` are by user, pool, node, model and lender."""
    # The rest of this file also serves the tests on Python 3.9.
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days

    part = days.Part(date.fromisoformat(day))
    start, seconds = days.start_of(part.day), {(key[:2], key[2:]): amount * 3600 for key, amount in hours.items()}
    days.save(api, part.extended(start, start + days.DAY, seconds, ""))
