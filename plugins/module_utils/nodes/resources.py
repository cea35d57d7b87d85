"""The names under which cards are offered to the scheduler."""

import re
from collections.abc import Mapping
from typing import Any

NVIDIA = "nvidia.com/"
WHOLE = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
# NVIDIA's `renameByDefault` puts this after the name of a sliced resource.
SHARED_SUFFIX = ".shared"
# A reserved card is offered a second time, under this prefix and its reservation's name.
RESERVED_PREFIX = "reserved.gpufleet.io/"
VM_PREFIX = "vm.gpufleet.io/"
GPU_PREFIXES = (NVIDIA, RESERVED_PREFIX, VM_PREFIX)
# No node has more cards or instances. A larger request is for the small units of a card, such as MiB.
MOST_AT_ONCE = 64
# More replicas than this can only be such units, of which a container asks for more than one.
MOST_SLICES = 1000
# NVIDIA's network adapters share the prefix, and so do HAMi's amounts of memory and compute.
_NO_CARD = re.compile(r"nvidia\.com/(gpu[-_]?(mem|core).*|priority|.*(hostdev|sriov|rdma|roce|mlnx).*)")


def is_gpu(resource: str) -> bool:
    return resource.startswith(GPU_PREFIXES)


def may_be_card(resource: str) -> bool:
    """Whether cards, slices or instances can have that name. A configuration may `rename` them to nearly any."""
    return resource.startswith(NVIDIA) and not _NO_CARD.fullmatch(resource)


def for_vms(pci_id: str) -> str:
    """KubeVirt selects cards by PCI id, such as `10de:2684`, and NVML cannot name a card that vfio-pci has."""
    return VM_PREFIX + pci_id.lower().replace(":", "-")


def wants_gpu(pod: Mapping[str, Any]) -> bool:
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])]
    return any(is_gpu(name) for each in containers for name in each.get("resources", {}).get("limits", {}))
