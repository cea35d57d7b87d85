"""Whether each card could go to a virtual machine, judged by the groups that the running kernel made.

The kernel's command line only ever explains a missing IOMMU: most kernels need no option to use one.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...base.errors import Problem
from ...base.pci_address import canonical
from ..engine.system import Host
from .pci import Function, Gpu, bus_order, read_function, whole_number

GROUPS = "/sys/kernel/iommu_groups"
UNITS = "/sys/class/iommu"
ACPI_TABLES = "/sys/firmware/acpi/tables"
# Firmware describes the IOMMU in one of these: Intel's, AMD's, Arm's, virtio's.
IOMMU_TABLES = ("DMAR", "IVRS", "IORT", "VIOT")
OFF_SWITCHES = ("iommu=off", "intel_iommu=off", "amd_iommu=off")
PCI_BRIDGES = ("0604", "0609")
HOST_BRIDGE = "0600"


@dataclass(frozen=True)
class Verdict:
    """`ok` is None when the files that would tell are missing."""

    group: int | None
    ok: bool | None
    problems: tuple[Problem, ...] = ()


class Iommu:
    def __init__(self, host: Host, functions: list[Function]) -> None:
        self._host = host
        self._functions = {function.address: function for function in functions}
        # The kernel shows membership from both ends, and a capture may hold only one.
        groups = {f.address: f.iommu_group for f in functions if f.iommu_group is not None}
        for name in host.names(GROUPS):
            number = whole_number(name)
            for member in host.names(f"{GROUPS}/{name}/devices"):
                address = canonical(member)
                if address and number is not None:
                    groups.setdefault(address, number)
        # vfio's unsafe mode makes up groups that isolate nothing.
        made_up = {n for n in set(groups.values()) if host.read(f"{GROUPS}/{n}/name") == "vfio-noiommu"}
        self._groups = {address: number for address, number in groups.items() if number not in made_up}
        self._made_up = {str(number) for number in made_up}

    @property
    def enabled(self) -> bool | None:
        if self._groups or any(name.isdigit() for name in set(self._host.names(GROUPS)) - self._made_up):
            return True
        # A running kernel lacks the folder when it was built with no IOMMU support.
        running = self._host.root == self._host.root.parent and self._host.exists("/sys/kernel")
        if running or self._host.exists(GROUPS):
            return False
        return False if self._host.exists(UNITS) and not self._host.names(UNITS) else None

    def verdict(self, gpu: Gpu) -> Verdict:
        group = self._groups.get(gpu.address)
        if self.enabled is None:
            return Verdict(None, None, (_unknown(f"Nothing shows whether there is an IOMMU: {GROUPS} is missing."),))
        if not self.enabled:
            return Verdict(None, False, (self._why_off(),))
        problems = [_ungrouped(address) for address in gpu.functions if address not in self._groups]
        own_groups = {self._groups[address] for address in gpu.functions if address in self._groups}
        for address in sorted(self._groups, key=bus_order):
            if self._groups[address] in own_groups and address not in gpu.functions:
                problems += self._obstacle(gpu, address)
        if not problems:
            return Verdict(group, True)
        certain = any(problem.code != "iommu_unknown" for problem in problems)
        return Verdict(group, False if certain else None, tuple(problems))

    def _obstacle(self, gpu: Gpu, address: str) -> list[Problem]:
        group = self._groups[address]
        other = self._functions.get(address) or read_function(
            self._host, address, f"{GROUPS}/{group}/devices/{address}"
        )
        if other.kind in PCI_BRIDGES or other.driver == "pcieport" or (other.kind == HOST_BRIDGE and not other.driver):
            return []
        if other.kind is None and other.driver is None:
            return [_unknown(f"IOMMU group {group} also holds {address}, and nothing shows whether that is a bridge.")]
        used = f", on the driver {other.driver}" if other.driver else ""
        return [
            Problem(
                "iommu_group_shared",
                f"GPU {gpu.address} shares IOMMU group {group} with {other}{used}.",
                "A VM takes a whole group: move the card to a slot that is wired to the processor, or turn on ACS in "
                "the firmware. The card can still serve containers.",
            )
        ]

    def _why_off(self) -> Problem:
        options = (self._host.read("/proc/cmdline") or "").split(" -- ")[0].split()
        tables = self._host.names(ACPI_TABLES)
        processor = self._host.read("/proc/cpuinfo") or ""
        switch = next((option for option in options if option in OFF_SWITCHES), None)
        intel = "DMAR" in tables or (not tables and "GenuineIntel" in processor)
        if switch:
            cause = f"the kernel was started with {switch}"
            fix = f"Take {switch} off the kernel's command line and reboot."
        elif intel and not any(option.startswith("intel_iommu=on") for option in options):
            cause = "the kernel did not turn on Intel's VT-d"
            fix = "Add intel_iommu=on to the kernel's command line, check that VT-d is on in the firmware, and reboot."
        elif "hypervisor" in processor.split():
            cause = "this is a virtual machine"
            fix = "Have its hypervisor give it a virtual IOMMU."
        elif any(table in tables for table in IOMMU_TABLES):
            cause = "the firmware offers one, but the kernel did not use it"
            fix = "Look for the reason with `dmesg | grep -i -e iommu -e dmar -e amd-vi`."
        else:
            cause = "the firmware offers none" if tables else "the kernel made no groups"
            fix = "Turn on VT-d (Intel), IOMMU or AMD-Vi (AMD), or the SMMU (Arm) in the firmware, and reboot."
        return Problem("iommu_off", f"No IOMMU is active: {cause}.", f"{fix} Containers work without one.")


def _ungrouped(address: str) -> Problem:
    return Problem(
        "iommu_no_group",
        f"{address} is in no IOMMU group, although other devices are.",
        "Look for an option such as intel_iommu=igfx_off on the kernel's command line, or try another slot.",
    )


def _unknown(message: str) -> Problem:
    return Problem("iommu_unknown", message, "Look at the machine itself, or at a fuller capture of it.")
