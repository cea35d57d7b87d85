"""The wheels that the runtime role installs, for the guests' Python rather than this machine's."""

import platform
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from lab import paths
from lab.rootfs import DEFAULT, Release
from lab.system import cached, run, say

LOCK = paths.CHECKOUT / "roles/runtime/files/requirements.txt"
DEV_LOCK = paths.CHECKOUT / "requirements-dev.txt"
STAND_INS_NEED = ("grpcio==", "typing-extensions==", "websockets==")


def for_guests(lock: str, release: Release = DEFAULT) -> list[str]:
    """The lock's entries that apply in a guest. They lose their markers, which pip would judge by its own Python."""
    from packaging.requirements import Requirement  # Not above: under QEMU, a bare Python boots the hosts.

    guest = {
        "python_version": release.python,
        "python_full_version": f"{release.python}.2",
        "implementation_version": f"{release.python}.2",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
    }
    entries = []
    for line in lock.replace("\\\n", " ").splitlines():
        text, *hashes = (part.strip() for part in line.partition("#")[0].split("--hash="))
        if not text:
            continue
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate(guest):
            requirement.marker = None
            entries.append(" --hash=".join([str(requirement), *hashes]))
    return entries


def ensure(lock: Path = LOCK, release: Release = DEFAULT) -> Path:
    return _fetch(for_guests(lock.read_text(), release), release)


def for_releases(releases: Iterable[Release]) -> Path:
    """One folder for them all, since a cluster names one."""
    folders = sorted(ensure(release=release) for release in releases)

    def merge(merged: Path) -> None:
        for folder in folders:
            shutil.copytree(folder, merged, dirs_exist_ok=True)

    return cached("wheelhouse", folders, merge) if folders[1:] else folders[0]


def for_stand_ins(release: Release = DEFAULT) -> Path:
    """A folder to import gRPC and websockets from, for KubeVirt's stand-in."""
    lines = DEV_LOCK.read_text().replace("\\\n", " ").splitlines()
    lock = "\n".join(line for line in lines if line.startswith(STAND_INS_NEED))

    def unpack(folder: Path) -> None:
        for wheel in _fetch(for_guests(lock, release), release).iterdir():
            shutil.unpack_archive(wheel, folder, "zip")

    return cached("python", (lock, release.python), unpack)


def _fetch(entries: list[str], release: Release) -> Path:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(release.glibc_minor, 4, -1))]

    def download(folder: Path) -> None:
        say("fetching the hosts' wheels (once for each lock file)")
        (folder / "requirements.txt").write_text("\n".join(entries))
        run(
            *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-cache-dir"),
            *("--no-deps", "--require-hashes", "--only-binary=:all:", f"--python-version={release.python}"),
            *(f"--platform={tag}_{platform.machine()}" for tag in tags),
            *("--requirement", folder / "requirements.txt", "--dest", folder / "wheels"),
        )

    return cached("wheels", (entries, release.python, tags), download) / "wheels"
