"""Runs in a guest early in each boot, and hides or shields what belongs to the machine whose kernel it shares."""

import os
import subprocess
import sys
from pathlib import Path

SYSCTL = Path("/proc/sys")
# Kernel-wide settings that kubelet and kube-proxy insist on. Plain files show these values and swallow writes.
DECOYS = {
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "net/netfilter/nf_conntrack_max": 262_144,
}
# The machine's real devices and drivers.
HIDDEN = (
    *("sys/bus/pci", "sys/bus/pci_express", "sys/devices/pci*", "sys/class/pci_bus", "sys/class/drm"),
    *("sys/class/iommu", "sys/kernel/iommu_groups", "proc/bus/pci", "proc/driver"),
)


def mount(*args: str | Path) -> None:
    subprocess.run(["mount", *args], check=True)


def shield_sysctls() -> None:
    if os.access(SYSCTL / "kernel/panic", os.W_OK):
        sys.exit("/proc/sys is writable, so this host could change the machine's kernel. Refusing to boot.")
    # Only this part belongs to the guest's own namespace.
    mount("--bind", SYSCTL / "net", SYSCTL / "net")
    mount("-o", "remount,bind,rw", SYSCTL / "net")
    for name, value in DECOYS.items():
        if (SYSCTL / name).exists():
            decoy = Path("/run/lab-sysctl", name)
            decoy.parent.mkdir(parents=True, exist_ok=True)
            decoy.write_text(f"{value}\n")
            mount("--bind", decoy, SYSCTL / name)


def hide_devices() -> None:
    for pattern in HIDDEN:
        for path in Path("/").glob(pattern):
            mount("-t", "tmpfs", "-o", "mode=755,size=1m", "lab-hidden", path)
    if Path("/sys/bus/pci").exists():
        for name in ("devices", "drivers"):
            Path("/sys/bus/pci", name).mkdir()


def open_cgroups() -> None:
    """nspawn mounts v1 controllers read-only. Their root is this host's own cgroup, so kubelet may have them."""
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, target, kind, *_ = line.split()
        if kind == "cgroup":
            mount("-o", "remount,bind,rw", target)


def main() -> None:
    if os.getppid() != 1 or not Path("/etc/lab/shape.json").exists():
        sys.exit("This is for lab-prep.service in a lab host only.")
    shield_sysctls()
    hide_devices()
    open_cgroups()


if __name__ == "__main__":
    main()
