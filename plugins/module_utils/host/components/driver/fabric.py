"""Boards whose cards are joined by switches. CUDA does not start on them without Fabric Manager."""

from __future__ import annotations

from collections.abc import Sequence

from ...engine.system import Host
from ...hardware.pci import Function

NVSWITCH = "NVSwitch"
NVLINK5 = "NVLink 5 switch"
UNIT = "nvidia-fabricmanager.service"
_ADAPTERS = "/sys/class/infiniband"


def find_fabric(host: Host, functions: Sequence[Function]) -> str | None:
    if any(function.is_nvswitch and function.mode != "vfio" for function in functions):
        return NVSWITCH
    # From Blackwell on, the switches are off the PCI bus, behind a network adapter that says so in its product data.
    managed = (
        b"SW_MNG" in (host.read_bytes(f"{_ADAPTERS}/{name}/device/vpd") or b"") for name in host.names(_ADAPTERS)
    )
    return NVLINK5 if any(managed) else None
