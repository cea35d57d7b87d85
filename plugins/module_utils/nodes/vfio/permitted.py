"""KubeVirt's list of the PCI devices that VMs may have. It also says who offers each model to kubelet."""

from __future__ import annotations

from collections.abc import Sequence

from ...kube.client import Json, KubeClient
from ...kube.objects import dig
from ..resources import for_vms

EXTERNAL = "externalResourceProvider"


def entry(pci_id: str) -> Json:
    """virt-handler would offer every such card on vfio-pci, an owner's own too. So the node's service offers them."""
    return {"pciVendorSelector": pci_id, "resourceName": for_vms(pci_id), EXTERNAL: True}


def listed_in(resource: Json | None) -> list[Json]:
    return list(dig(resource, "spec", "configuration", "permittedHostDevices", "pciHostDevices") or [])


def read(api: KubeClient) -> list[Json]:
    """KubeVirt lets any credential list its resource, and none of a node's watch it."""
    return [each for found in api.list_if_served("/apis/kubevirt.io/v1/kubevirts") for each in listed_in(found)]


def selecting(entries: Sequence[Json], pci_id: str) -> list[Json]:
    return [each for each in entries if str(each.get("pciVendorSelector")).lower() == pci_id]


def is_ours_to_offer(entries: Sequence[Json], pci_id: str) -> bool:
    """Not if an entry has somebody else offer that model, since a card would then be given out twice."""
    found = selecting(entries, pci_id)
    return bool(found) and all(each.get(EXTERNAL) and each.get("resourceName") == for_vms(pci_id) for each in found)
