"""Lays a shape out as the kernel would show it: a synthetic ``sys/``, ``proc/`` and ``etc/`` under any folder.

write(Shape.named("workstation"), tmp_path)                          # bare: nouveau holds the cards
write(Shape.named("a100"), tmp_path, driver=Driver("550.163.01"))    # with NVIDIA's module loaded
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lab.guest.cards.driver import Card, Driver, probe
from lab.guest.cards.shape import Function, Shape
from lab.guest.cards.state import mig_minors

KERNEL_RELEASE = "6.12.117+deb13-amd64"
EFI_GLOBAL_VARIABLE = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
BRIDGE_CLASS = "060400"
VGA_CLASS = "030000"
VFIO = "vfio-pci"
CONTROLS = "controls"
OS_RELEASE = """\
PRETTY_NAME="Debian GNU/Linux 13 (trixie)"
NAME="Debian GNU/Linux"
VERSION_ID="13"
VERSION_CODENAME=trixie
ID=debian"""


def write(
    shape: Shape, root: Path, *, driver: Driver | None = None, host: str = "lab", release: str = KERNEL_RELEASE
) -> Tree:
    """A whole machine. With no driver, nouveau holds the cards if the shape has it."""
    tree = Tree(shape, root.absolute())
    tree.write_hardware(release)
    tree.put("etc", {"os-release": OS_RELEASE, "hostname": host})
    tree.put("proc/sys/kernel", {"osrelease": release, "hostname": host})
    if driver:
        tree.load_nvidia(driver, host)
    elif shape.nouveau:
        tree.load_nouveau()
    return tree


@dataclass(frozen=True)
class Tree:
    shape: Shape
    root: Path
    """An absolute path."""
    absolute_links: bool = False
    """For a tree whose parts are mounted elsewhere, where the kernel's relative links would lead astray."""

    def write_hardware(self, release: str) -> None:
        for folder in ("sys/kernel/iommu_groups", "sys/class/iommu", "sys/module", "sys/firmware/acpi", "proc/driver"):
            self.put(folder, {})
        self.put("proc", {"cmdline": f"BOOT_IMAGE=/boot/vmlinuz-{release} root=/dev/nvme0n1p2 ro quiet"})
        (self.root / "proc/modules").write_text("")
        for function in self.shape.functions:
            self._write_function(function)
        self._control("sys/bus/pci", "drivers_probe")
        if any(function.iommu_group is not None for function in self.shape.functions):
            intel = self.shape.functions[0].vendor == "8086"
            unit, table = ("dmar0", "DMAR") if intel else ("ivhd0", "IVRS")
            self._link(f"sys/class/iommu/{unit}", self.put(f"sys/devices/virtual/iommu/{unit}", {}))
            self.put("sys/firmware/acpi/tables", {table: table})
        self._write_boot_state()

    def put(self, folder: str | Path, files: Mapping[str, object]) -> Path:
        """Write one-value files. They are rewritten in place, since some are mount sources."""
        path = self.root / folder
        path.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (path / name).write_text(f"{value}\n")
        return path

    def modules(self) -> dict[str, list[str]]:
        """Each loaded module, newest first, with the modules that use it."""
        rows = [line.split() for line in (self.root / "proc/modules").read_text().splitlines()]
        return {row[0]: [user for user in row[3].split(",") if user not in ("", "-")] for row in rows}

    def add_module(self, name: str, *, version: str | None = None, uses: str | None = None) -> None:
        modules = {name: [], **self.modules()}
        if uses:
            modules[uses].append(name)
        self.put(f"sys/module/{name}", {"initstate": "live", **({"version": version} if version else {})})
        self._write_modules(modules)

    def remove_module(self, name: str) -> None:
        driver = name.replace("_", "-")
        for function in self.shape.functions:
            if self.driver_of(function) in (driver, f"{driver}-nvswitch"):
                self.unbind(function)
        for pattern in (f"sys/module/{name}", f"sys/bus/pci/drivers/{driver}*", f"proc/driver/{name}*"):
            for path in list(self.root.glob(pattern)):
                shutil.rmtree(path)
        others = {module: users for module, users in self.modules().items() if module != name}
        self._write_modules({module: [user for user in users if user != name] for module, users in others.items()})

    def load_nouveau(self) -> None:
        self.add_module("nouveau")
        for function in self.shape.cards:
            if self.is_free(function):
                self.bind(function, "nouveau")

    def load_nvidia(self, driver: Driver, host: str) -> None:
        self.add_module("nvidia", version=driver.version)
        flavour = "Open Kernel Module for x86_64" if driver.open_modules else "x86_64 Kernel Module"
        banner = f"NVRM version: NVIDIA UNIX {flavour}  {driver.version}  Release Build  (lab stand-in)\nGCC version:  "
        self.put("proc/driver/nvidia", {"version": banner, "params": "ModifyDeviceFiles: 1\nDeviceFileMode: 438"})
        self.put("proc/driver/nvidia-caps", {"mig-minors": mig_minors()})
        for card in probe(self.shape, driver, host):
            self.bind_card(card)
        for switch in self.shape.nvswitches:
            self.bind(switch, "nvidia-nvswitch")
            self.put(f"proc/driver/nvidia-nvswitch/devices/{switch.address}", {})

    def driver_of(self, function: Function) -> str | None:
        link = self._folder(function) / "driver"
        return link.readlink().name if link.is_symlink() else None

    def drivers(self) -> list[str]:
        return sorted(folder.name for folder in (self.root / "sys/bus/pci/drivers").iterdir())

    def override_of(self, function: Function) -> str | None:
        path = self.root / "overrides" / function.address
        return (path.read_text().removesuffix("\n") or None) if path.exists() else None

    def set_override(self, function: Function, driver: str) -> None:
        self.put("overrides", {function.address: driver})

    def is_free(self, function: Function) -> bool:
        return not (self.driver_of(function) or self.override_of(function))

    def add_driver(self, driver: str) -> Path:
        folder = self.put(f"sys/bus/pci/drivers/{driver}", {})
        for name in ("bind", "unbind"):
            self._control(folder, f"drivers/{driver}/{name}")
        return folder

    def bind(self, function: Function, driver: str) -> None:
        folder = self.add_driver(driver)
        self._link(folder / function.address, self._folder(function))
        self._link(self._folder(function) / "driver", folder)

    def bind_card(self, card: Card) -> None:
        self.bind(card.function, "nvidia")
        self.put(f"proc/driver/nvidia/gpus/{card.function.address}", {"information": _information(card)})

    def minors(self) -> dict[str, int]:
        """Of the cards that NVIDIA's module has, by address."""
        texts = {path.parent.name: path.read_text() for path in self.root.glob("proc/driver/nvidia/gpus/*/information")}
        return {address: int(text.partition("Device Minor:")[2].split()[0]) for address, text in texts.items()}

    def unbind(self, function: Function) -> None:
        link = self._folder(function) / "driver"
        (link / function.address).unlink()
        link.unlink()

    def _control(self, folder: str | Path, name: str, text: str = "") -> None:
        """A file that acts when it is written. Only a running host has the server behind it."""
        path = self.root / folder / Path(name).name
        if not self.absolute_links:
            self.put(folder, {path.name: text})
        elif not path.is_symlink():
            self._link(path, self.root / CONTROLS / name)

    def _write_modules(self, modules: dict[str, list[str]]) -> None:
        lines = []
        for name, users in modules.items():
            listed = "".join(f"{user}," for user in users) or "-"
            lines.append(f"{name} 16384 {len(users)} {listed} Live 0x0000000000000000\n")
            self.put(f"sys/module/{name}", {"refcnt": len(users)})
        (self.root / "proc/modules").write_text("".join(lines))

    def _write_function(self, function: Function) -> None:
        ids = {
            "vendor": function.vendor,
            "device": function.device,
            "subsystem_vendor": function.subsystem_vendor,
            "subsystem_device": function.subsystem_device,
            "class": function.pci_class,
            "revision": "a1",
        }
        files: dict[str, object] = {name: f"0x{value}" for name, value in ids.items()}
        files |= {"numa_node": function.numa_node, "enable": 1}
        if function.pci_class == VGA_CLASS:
            files["boot_vga"] = int(function.boot_vga)
        folder = self.put(self._folder(function).relative_to(self.root), files)
        self._control(folder, f"devices/{function.address}/driver_override", "(null)")
        self._link(f"sys/bus/pci/devices/{function.address}", folder)
        if function.iommu_group is not None:
            group = self.put(f"sys/kernel/iommu_groups/{function.iommu_group}", {"type": "DMA-FQ"})
            self._link(group / "devices" / function.address, folder)
            self._link(folder / "iommu_group", group)
        if function.driver:
            self.bind(function, function.driver)

    def _write_boot_state(self) -> None:
        secure = self.shape.secure_boot
        lockdown = "none [integrity] confidentiality" if secure else "[none] integrity confidentiality"
        self.put("sys/kernel/security", {"lockdown": lockdown})
        if self.shape.uefi:
            variables = self.put("sys/firmware/efi/efivars", {})
            for name, value in (("SecureBoot", secure), ("SetupMode", False)):
                # efivarfs puts four bytes of attributes before the value.
                (variables / f"{name}-{EFI_GLOBAL_VARIABLE}").write_bytes(bytes([6, 0, 0, 0, value]))

    def _folder(self, function: Function) -> Path:
        """A function sits behind the bridge, if there is one, on the bus just before its own."""
        domain, bus, _ = function.address.split(":")
        upstream = f"{domain}:{int(bus, 16) - 1:02x}"
        for bridge in self.shape.functions:
            if bridge.pci_class == BRIDGE_CLASS and bridge.address.startswith(f"{upstream}:"):
                return self.root / f"sys/devices/pci{upstream}" / bridge.address / function.address
        return self.root / f"sys/devices/pci{domain}:{bus}" / function.address

    def _link(self, link: str | Path, target: Path) -> None:
        path = self.root / link
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target if self.absolute_links else os.path.relpath(target, path.parent))


def _information(card: Card) -> str:
    rows = {
        "Model": card.model.name if card.works else "Unknown",
        "IRQ": 130 + card.minor,
        "GPU UUID": card.uuid if card.works else "GPU-????????-????-????-????-????????????",
        "Bus Type": "PCIe",
        "Bus Location": card.function.address,
        "Device Minor": card.minor,
    }
    return "\n".join([*(f"{key}: \t {value}" for key, value in rows.items()), "GPU Excluded:\t No"])
