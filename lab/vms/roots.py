"""Debian trees, from which the launcher's image and the guests' disks are made."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from lab import rootfs
from lab.system import cached, run, say

_UNUSED = ("usr/share/doc", "usr/share/man", "usr/share/info", "usr/share/locale", "var/cache/apt")


def installed(packages: Sequence[str]) -> Path:
    return _tree("apt", packages)


def unpacked(packages: Sequence[str]) -> Path:
    """No package's script has run in it, which saves most of the time."""
    return _tree("extract", ("base-files", *packages))


def copy(tree: Path, target: Path) -> Path:
    """Its files are hard links, so replace them, as lab.system.write does, and never write into one."""
    run("cp", "--archive", "--link", tree, target)
    return target


def _tree(variant: str, packages: Sequence[str]) -> Path:
    def build(folder: Path) -> None:
        say(f"fetching {packages[-1]} and what else VMs need (once)")
        folder.chmod(0o700)
        run(
            *("unshare", "--mount", "--uts", "mmdebstrap", "--mode=root", f"--variant={variant}"),
            *(f"--keyring={rootfs.KEYRING}", "--dpkgopt=force-unsafe-io", f"--include={','.join(packages)}"),
            *(rootfs.DEFAULT.suite, folder / "root", rootfs.ensure().mirror),
        )
        for name in _UNUSED:
            shutil.rmtree(folder / "root" / name, ignore_errors=True)

    return cached(f"vm-{variant}", (1, rootfs.DEFAULT.suite, packages), build) / "root"
