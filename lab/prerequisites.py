"""What the lab needs of this machine."""

import os
import shutil
from pathlib import Path

from lab import rootfs
from lab.system import LabError, run, say

# A program or file, and the package that brings it.
PACKAGES = {
    "systemd-nspawn": "systemd-container",
    "mmdebstrap": "mmdebstrap",
    "apt-ftparchive": "apt-utils",
    "gpg": "gnupg",
    "gpg-agent": "gnupg",
    "gcc": "gcc",
    "ip": "iproute2",
    "socat": "socat",
    "ssh": "openssh-client",
    "/usr/include/stdio.h": "libc6-dev",
    str(rootfs.KEYRING): "debian-archive-keyring",
}


def require_root() -> None:
    if os.geteuid() != 0:
        raise LabError("The lab boots its hosts with systemd-nspawn, which needs root. Run this with sudo.")


def install() -> None:
    if not shutil.which("apt-get"):
        raise LabError("The lab needs apt to install its parts. Run it on Debian 12+ or Ubuntu 24.04+.")
    if not Path("/dev/fuse").exists():
        raise LabError("The lab's stand-in cards need /dev/fuse, which this machine lacks. Try `modprobe fuse`.")
    _install(PACKAGES)


def browser() -> str:
    """The path of Chromium, which only the tests of the web pages need."""
    _install({"chromium": "chromium"})
    return str(shutil.which("chromium"))


def message_bus() -> None:
    """What only the stand-in for logind needs."""
    _install({"dbus-daemon": "dbus-daemon"})


def emulator() -> None:
    """What only the QEMU guest needs."""
    _install({"qemu-system-x86_64": "qemu-system-x86", "qemu-img": "qemu-utils", "mke2fs": "e2fsprogs"})


def disk_tools() -> None:
    """What only the disks for VMs need."""
    _install({"qemu-img": "qemu-utils", "mke2fs": "e2fsprogs", "sfdisk": "fdisk", "mformat": "mtools"})


def _install(packages: dict[str, str]) -> None:
    missing = sorted({package for need, package in packages.items() if not _present(need)})
    if not missing:
        return
    say(f"installing {', '.join(missing)}")
    try:
        run("apt-get", "update", "-qq")
    except LabError as error:  # one broken third-party source must not stop the install
        say(f"going on although {error}")
    run(
        *("apt-get", "install", "-qy", "--no-install-recommends", "--no-remove", "-oDPkg::Lock::Timeout=300", *missing),
        env={"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"},
    )


def _present(need: str) -> bool:
    return Path(need).exists() if need.startswith("/") else shutil.which(need) is not None
