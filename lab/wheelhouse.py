"""The wheels that the runtime role installs, for the guests' Python rather than this machine's."""

import platform
import sys
from pathlib import Path

from packaging.requirements import Requirement

from lab import paths, rootfs
from lab.system import cached, run, say

LOCK = paths.CHECKOUT / "roles/runtime/files/requirements.txt"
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
    entries = for_guests(lock.read_text())
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 4, -1))]

    def download(folder: Path) -> None:
        say("fetching the runtime's wheels (once for each lock file)")
        (folder / "requirements.txt").write_text("\n".join(entries))
        run(
            *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-cache-dir"),
            *("--no-deps", "--require-hashes", "--only-binary=:all:", f"--python-version={rootfs.PYTHON}"),
            *(f"--platform={tag}_{platform.machine()}" for tag in tags),
            *("--requirement", folder / "requirements.txt", "--dest", folder / "wheels"),
        )

    return cached("wheels", (entries, rootfs.PYTHON, tags), download) / "wheels"
