"""Keeps KubeVirt's permittedHostDevices in line with the card models that the nodes report."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from ...base.errors import FleetError
from ...kube.client import Json, KubeClient
from ...kube.errors import Conflict, NotFound
from ...kube.paths import NODES
from ...nodes.kubevirt_names import RESOURCE_PATH, is_managed
from ...nodes.resources import for_vms
from ...nodes.vfio import passthrough_states, permitted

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
        before = permitted.listed_in(found)
        after = entries(before, models(nodes), _left_to_handlers(nodes))
        names = [each["resourceName"] for each in after]
        changes = [f"stop permitting {each['resourceName']}" for each in before if each["resourceName"] not in names]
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


def entries(before: list[Json], pci_ids: Sequence[str], for_handlers: Collection[str] = ()) -> list[Json]:
    """Others' entries stay. A model that one of them selects gets none of ours: KubeVirt gives a model one name.

    An entry that has virt-handler offer a model stays so while that is `for_handlers`, and never becomes so again.
    """

    def entry(pci_id: str) -> Json:
        stays = pci_id in for_handlers and _former_entry(pci_id) in before
        return _former_entry(pci_id) if stays else permitted.entry(pci_id)

    others = [each for each in before if not _is_ours(each)]
    taken = {str(each.get("pciVendorSelector")).lower() for each in others}
    names = {each.get("resourceName") for each in others}
    wanted = {pci_id: entry(pci_id) for pci_id in pci_ids if pci_id not in taken and for_vms(pci_id) not in names}
    renewed = (each if each in others else wanted.get(each["pciVendorSelector"]) for each in before)
    kept = [each for each in renewed if each is not None]
    room = max(0, MOST_MODELS - (len(kept) - len(others)))
    return [*kept, *[each for each in wanted.values() if each not in kept][:room]]


def _left_to_handlers(nodes: Sequence[Json]) -> set[str]:
    """A node that is not upgraded yet needs its handler, unless handlers would offer an owner's own card."""
    needed = {pci_id for node in nodes for pci_id in passthrough_states.handlers_models(node)}
    return needed.difference(*map(passthrough_states.foreign_models, nodes))


def _former_entry(pci_id: str) -> Json:
    return {"pciVendorSelector": pci_id, "resourceName": for_vms(pci_id)}


def _is_ours(entry: Json) -> bool:
    """One that somebody has edited is theirs."""
    selector = str(entry.get("pciVendorSelector"))
    return selector.startswith("10de:") and entry in (permitted.entry(selector), _former_entry(selector))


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
