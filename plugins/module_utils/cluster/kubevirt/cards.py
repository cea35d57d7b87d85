"""Keeps KubeVirt's permittedHostDevices in line with the card models that the nodes report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ...base.errors import FleetError
from ...kube.client import Json, KubeClient
from ...kube.errors import Conflict, NotFound
from ...kube.objects import dig
from ...kube.paths import NODES
from ...nodes.kubevirt_names import RESOURCE_PATH, is_managed
from ...nodes.resources import for_vms
from ...nodes.vfio import passthrough_states

# Nodes write the reports, so one node must be able neither to fill the list nor to push a model off it.
MOST_MODELS = 128
MOST_MODELS_A_NODE = 8
ATTEMPTS = 10


def follow_cards(api: KubeClient, nodes: Sequence[Json] | None = None) -> list[str]:
    """What was changed. A KubeVirt that is not ours, or is being removed, is left alone."""
    for _ in range(ATTEMPTS):
        found = api.get(RESOURCE_PATH)
        if not (found and is_managed(found)):
            return []
        nodes = api.list(NODES) if nodes is None else nodes
        before = dig(found, "spec", "configuration", "permittedHostDevices", "pciHostDevices") or []
        after = entries(before, models(nodes))
        changes = [f"stop permitting {each['resourceName']}" for each in before if each not in after]
        changes += [f"permit {each['resourceName']} for VMs" for each in after if each not in before]
        if not changes or _store(api, found, after):
            return changes
    raise FleetError("Something else keeps changing the KubeVirt resource, so its cards were not updated. Try again.")


def models(nodes: Iterable[Json]) -> list[str]:
    """PCI ids, those of the oldest nodes first. A card counts in any mode, so that a switch need not wait for us."""
    found: dict[str, None] = {}
    for node in sorted(nodes, key=lambda node: node["metadata"].get("creationTimestamp", "")):
        report = passthrough_states.read(node)
        ids = {card["pci_id"] for card in report["cards"]} if report else set()
        nvidia = sorted(pci_id for pci_id in ids if re.fullmatch(r"10de:[0-9a-f]{4}", pci_id))
        found |= dict.fromkeys(nvidia[:MOST_MODELS_A_NODE])
    return list(found)


def entries(before: list[Json], pci_ids: Sequence[str]) -> list[Json]:
    """Others' entries stay. A model that one of them selects gets none of ours: KubeVirt gives a model one name."""
    others = [each for each in before if not _is_ours(each)]
    taken = {str(each.get("pciVendorSelector")).lower() for each in others}
    names = {each.get("resourceName") for each in others}
    wanted = [_entry(pci_id) for pci_id in pci_ids if pci_id not in taken and for_vms(pci_id) not in names]
    kept = [each for each in before if each in others or each in wanted]
    room = max(0, MOST_MODELS - (len(kept) - len(others)))
    return [*kept, *[each for each in wanted if each not in kept][:room]]


def _entry(pci_id: str) -> Json:
    return {"pciVendorSelector": pci_id, "resourceName": for_vms(pci_id)}


def _is_ours(entry: Json) -> bool:
    """One that somebody has edited is theirs."""
    selector = str(entry.get("pciVendorSelector"))
    return selector.startswith("10de:") and entry == _entry(selector)


def _store(api: KubeClient, found: Json, devices: list[Json]) -> bool:
    patch = {
        "metadata": {"resourceVersion": found["metadata"]["resourceVersion"]},
        "spec": {"configuration": {"permittedHostDevices": {"pciHostDevices": devices}}},
    }
    try:
        api.patch(RESOURCE_PATH, patch)
    except (Conflict, NotFound):
        return False
    return True
