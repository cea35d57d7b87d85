"""The wheels that the runtime role installs, for the guests' Python rather than this machine's."""

import platform
import shutil
import sys
from pathlib import Path

from lab import paths, rootfs
from lab.system import cached, run, say

LOCK = paths.CHECKOUT / "roles/runtime/files/requirements.txt"
DEV_LOCK = paths.CHECKOUT / "requirements-dev.txt"
STAND_INS_NEED = ("grpcio==", "typing-extensions==")
GLIBC_MINOR = 41
GUEST = {
    "python_version": rootfs.PYTHON,
    "python_full_version": f"{rootfs.PYTHON}.5",
    "implementation_version": f"{rootfs.PYTHON}.5",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
}


def for_guests(lock: str) -> list[str]:
    """The lock's entries that apply in a guest. They lose their markers, which pip would judge by its own Python."""
    from packaging.requirements import Requirement  # Not above: under QEMU, a bare Python boots the hosts.

    entries = []
    for line in lock.replace("\\\n", " ").splitlines():
        text, *hashes = (part.strip() for part in line.partition("#")[0].split("--hash="))
        if not text:
            continue
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate(GUEST):
            requirement.marker = None
            entries.append(" --hash=".join([str(requirement), *hashes]))
    return entries


def ensure(lock: Path = LOCK) -> Path:
    return _fetch(for_guests(lock.read_text()))


def for_stand_ins() -> Path:
    """A folder to import gRPC from. virt-handler's stand-in needs it, and the product does not."""
    lines = DEV_LOCK.read_text().replace("\\\n", " ").splitlines()
    lock = "\n".join(line for line in lines if line.startswith(STAND_INS_NEED))

    def unpack(folder: Path) -> None:
        for wheel in _fetch(for_guests(lock)).iterdir():
            shutil.unpack_archive(wheel, folder, "zip")

    return cached("python", (lock, rootfs.PYTHON), unpack)


def _fetch(entries: list[str]) -> Path:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 4, -1))]

    def download(folder: Path) -> None:
        say("fetching the hosts' wheels (once for each lock file)")
        (folder / "requirements.txt").write_text("\n".join(entries))
        run(
            *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-cache-dir"),
            *("--no-deps", "--require-hashes", "--only-binary=:all:", f"--python-version={rootfs.PYTHON}"),
            *(f"--platform={tag}_{platform.machine()}" for tag in tags),
            *("--requirement", folder / "requirements.txt", "--dest", folder / "wheels"),
        )

    return cached("wheels", (entries, rootfs.PYTHON, tags), download) / "wheels"
