"""The PCI bus as sysfs shows it. None always means that sysfs does not say."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...base.pci_address import canonical
from ..engine.system import Host

DEVICES = "/sys/bus/pci/devices"
NVIDIA = "10de"
DISPLAY_CLASSES = ("0300", "0302")
NVSWITCH_CLASS = "0680"
# nForce chipsets have older ids, and some of their network ports share the NVSwitch's class.
FIRST_NVSWITCH_ID = 0x10F5


@dataclass(frozen=True)
class Function:
    """One PCI function. Ids are lower-case hexadecimal, without `0x`."""

    address: str
    vendor: str | None
    device_id: str | None
    pci_class: str | None
    driver: str | None
    numa_node: int | None
    iommu_group: int | None
    virtual: bool

    @property
    def slot(self) -> str:
        return self.address.rpartition(".")[0]

    @property
    def kind(self) -> str | None:
        """Class and subclass, without the programming interface."""
        return self.pci_class[:4] if self.pci_class else None

    @property
    def is_gpu(self) -> bool:
        return self.vendor == NVIDIA and self.kind in DISPLAY_CLASSES and not self.virtual

    @property
    def is_nvswitch(self) -> bool:
        recent = int(self.device_id or "ffff", 16) >= FIRST_NVSWITCH_ID
        return self.vendor == NVIDIA and self.kind == NVSWITCH_CLASS and recent

    @property
    def mode(self) -> str:
        """`nvidia`, `vfio` or `none`."""
        if self.driver == "nvidia":
            return "nvidia"
        return "vfio" if is_vfio(self.driver) else "none"

    def __str__(self) -> str:
        return f"{self.address} ({self.vendor}:{self.device_id})" if self.vendor and self.device_id else self.address


@dataclass(frozen=True)
class Gpu(Function):
    """A card. `functions` holds its own address and those of its audio and USB parts."""

    functions: tuple[str, ...] = ()


def is_vfio(driver: str | None) -> bool:
    """Grace systems have a vfio driver of their own, nvgrace_gpu_vfio_pci."""
    return (driver or "").replace("_", "-").endswith("vfio-pci")


def bus_order(address: str) -> tuple[int, str]:
    """A sort key: as text, domain 10001 would come before 2000."""
    return len(address), address


def read_function(host: Host, address: str, folder: str) -> Function:
    return Function(
        address=address,
        vendor=_hexadecimal(host.read(f"{folder}/vendor"), 4),
        device_id=_hexadecimal(host.read(f"{folder}/device"), 4),
        pci_class=_hexadecimal(host.read(f"{folder}/class"), 6),
        driver=host.link_name(f"{folder}/driver"),
        numa_node=whole_number(host.read(f"{folder}/numa_node")),
        iommu_group=whole_number(host.link_name(f"{folder}/iommu_group")),
        virtual=host.exists(f"{folder}/physfn"),
    )


def find_functions(host: Host) -> list[Function]:
    named = ((canonical(name), name) for name in host.names(DEVICES))
    found = (read_function(host, address, f"{DEVICES}/{name}") for address, name in named if address)
    return sorted(found, key=lambda function: bus_order(function.address))


def gpus_among(functions: list[Function]) -> list[Gpu]:
    return [Gpu(**vars(card), functions=_parts(card, functions)) for card in functions if card.is_gpu]


def find_gpus(host: Host) -> list[Gpu]:
    """NVIDIA's cards in bus order, whatever driver holds them. Virtual functions and NVSwitches are not cards."""
    return gpus_among(find_functions(host))


def whole_number(text: str | None) -> int | None:
    """None also for -1, the kernel's word for none."""
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def _parts(card: Function, functions: list[Function]) -> tuple[str, ...]:
    # A hypervisor can put unrelated devices, even two cards, in one slot.
    def belongs(other: Function) -> bool:
        separate = other.virtual or other.is_gpu or other.is_nvswitch or other.vendor not in (NVIDIA, None)
        return other == card or (other.slot == card.slot and not separate)

    return tuple(other.address for other in functions if belongs(other))


def _hexadecimal(text: str | None, digits: int) -> str | None:
    match = re.fullmatch(rf"(?:0x)?([0-9a-f]{{{digits}}})", (text or "").lower())
    return match[1] if match else None
