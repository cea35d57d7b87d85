"""The cards that are lent to VMs, as kubelet and virt-launcher need them. An owner's own vfio card is never one."""

import re
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.binding import driver_of
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_journal
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import DEVICES, is_vfio
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import for_vms

from ..guardian.kubelet.allocator import NOT_LEFT, AllocationRefused, Allocator, Device
from ..guardian.kubelet.plugin import Plugin
from ..guardian.kubelet.pod_resources import Allocation
from .claims import Claim

VFIO = "/dev/vfio"


def leaving(host: Host) -> set[str]:
    """The cards that a switch is taking from VMs."""
    with suppress(FleetError):
        if journal := load_journal(host):
            return set(journal.cards) - journal.goal.record.cards.keys()
    return set()


def devices(
    bus: Bus, claims: Mapping[str, Claim], is_ours: Callable[[str], bool], allocations: Iterable[Allocation] = ()
) -> dict[str, list[Device]]:
    """By resource. A device is named by its IOMMU group as virt-handler does, so a VM keeps what that gave it."""
    found: dict[str, dict[str, Device]] = defaultdict(dict)
    going, lingering = leaving(bus.host), {one.device for one in allocations if one.lingers}
    for card in bus.gpus:
        pci_id, group, claim = card.ids[card.address], str(card.device.iommu_group), claims[card.address]
        if not (card.entry and card.device.mode == "vfio" and is_ours(pci_id)) or card.address in going:
            continue
        whole = bus.is_wholly_in_vfio(card) and bus.host.exists(f"{VFIO}/{group}")
        refusal = claim.withheld or ("" if whole else "vfio-pci does not have all of it")
        # A VM gets the whole group.
        if refusal or group not in found[for_vms(pci_id)]:
            wait = NOT_LEFT * (group in lingering)
            device = Device(group, card.address, card.device.numa_node, refusal, not refusal, not claim.ends, wait)
            found[for_vms(pci_id)][group] = device
    return {resource: list(groups.values()) for resource, groups in found.items()}


def handler_serves(folder: Path, resource: str) -> bool:
    """Its last word to kubelet is an empty list, which would take the place of ours."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(1)
        probe.connect(bytes(folder / f"kubevirt-{resource.replace('/', '-')}.sock"))
        return True
    return False


class VmPlugin(Plugin):
    """It answers as KubeVirt v1.9.0's own does, in pkg/virt-handler/device-manager/pci_device.go."""

    def __init__(self, host: Host, resource: str, folder: Path, changed: Callable[[], None], allocator: Allocator):
        super().__init__(resource, folder, changed, allocator)
        self._host = host

    def _answer(self, ids: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        host, going = self._host, leaving(self._host)
        for address in names:
            if address in going or not is_vfio(driver_of(host, address)):
                raise AllocationRefused(f"GPU {address} is changing its mode")
        # For IOMMUFD. Some kernels name these in sysfs, and make no file.
        own = (f"{VFIO}/devices/{name}" for address in names for name in host.names(f"{DEVICES}/{address}/vfio-dev"))
        files = [f"{VFIO}/vfio", *(f"{VFIO}/{group}" for group in ids), *filter(host.exists, own)]
        variable = f"PCI_RESOURCE_{re.sub(r'[/.]', '_', self.resource.upper())}"
        return {
            "variables": [{"name": variable, "value": ",".join(names)}],
            "files": [{"container_path": path, "host_path": path, "permissions": "mrw"} for path in files],
        }
