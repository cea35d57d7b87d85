"""Gives a lab host its hardware at each boot, and loads the drivers that udev would."""

import subprocess
from pathlib import Path

from lab.guest.cards import controls, kernel, modules
from lab.guest.cards.driver import KVM_MAJOR
from lab.guest.cards.machine import Machine
from lab.guest.cards.modules import Config, Module
from lab.guest.cards.mok import Keys

COVERED = (
    *("sys/bus/pci", "sys/kernel/iommu_groups", "sys/class/iommu", "sys/kernel/security", "sys/module", "sys/firmware"),
    *("proc/driver", "proc/cmdline", "proc/modules"),
)
# What k3s needs of the shared kernel. They count as built in.
BUILT_IN = ("overlay", "bridge", "br_netfilter", "nf_conntrack", "nf_tables", "ip_tables", "iptable_nat", "fuse")


def boot() -> None:
    machine = Machine()
    if machine.memory.exists():
        return
    power_on(machine)
    for name in COVERED:
        # Nothing can be added to sysfs or procfs, so what the shared kernel lacks stays absent.
        if Path("/", name).exists():
            subprocess.run(["mount", "--bind", "-o", "ro", machine.memory / name, f"/{name}"], check=True)
    for name in _wanted_modules(machine):
        subprocess.run(["/usr/sbin/modprobe", "-b", name], check=False)
    if machine.shape.cards:
        machine.make_node("kvm", f"{KVM_MAJOR}:0", 0o660)
        controls.serve(machine)


def power_on(machine: Machine) -> None:
    """The firmware and the initramfs."""
    if not machine.modules_folder.exists():
        _install_kernel(machine)
    Keys(machine).boot()
    machine.tree.write_hardware(machine.release)
    for name in BUILT_IN:
        machine.tree.put(f"sys/module/{name}", {})
    nouveau = modules.find(machine, "nouveau")
    early, late = modules.initramfs(machine).read_text(), modules.config_text(machine)
    if nouveau and not all("nouveau" in Config.parse(text).blacklist for text in (early, late)):
        kernel.insert(machine, Module.read(nouveau))


def _install_kernel(machine: Machine) -> None:
    machine.disk.mkdir(parents=True, exist_ok=True)
    (machine.disk / "identity").write_text((machine.root / "etc/hostname").read_text().strip())
    modules.initramfs(machine).parent.mkdir(exist_ok=True)
    modules.initramfs(machine).write_text("")
    machine.modules_folder.mkdir(parents=True)
    if machine.shape.nouveau:
        path = machine.modules_folder / "kernel/drivers/gpu/drm/nouveau/nouveau.ko"
        Module("nouveau", signer=kernel.DISTRIBUTION).write(path)
    vfio = machine.modules_folder / "kernel/drivers/vfio/pci/vfio-pci.ko"
    Module("vfio_pci", signer=kernel.DISTRIBUTION).write(vfio)
    modules.depmod(machine)


def _wanted_modules(machine: Machine) -> list[str]:
    if not any(machine.modules_folder.rglob("nvidia*.ko")):
        return []
    files = [path for path in machine.root.glob("etc/modules-load.d/*.conf") if path.exists()]
    return ["nvidia", *(line for path in files for line in path.read_text().splitlines() if line.startswith("nvidia"))]
