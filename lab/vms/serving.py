"""Puts a guest's disk on a lab's mirror, with the launcher's image."""

import hashlib
from typing import NamedTuple

from lab import mirror, paths, prerequisites
from lab.control import Lab
from lab.system import locked, symlink, write
from lab.vms import debian, launcher_image, tiny

GUESTS = {"debian": debian.ensure, "tiny": tiny.ensure}


class Image(NamedTuple):
    url: str
    sha256: str


def serve(lab: Lab, guest: str) -> Image:
    """`guest` is `debian` or `tiny`, and the lab is up. Both boot with UEFI only."""
    with locked(paths.cache_dir()):
        prerequisites.disk_tools()
    www, folder = lab.directory / "www", GUESTS[guest]()
    launcher_image.publish(www)
    symlink(www / f"vm/{guest}.qcow2", folder / "disk.qcow2")
    if guest == "debian":
        symlink(www / debian.ARCHIVE, debian.headers())
    if not (folder / "sha256").exists():
        with (folder / "disk.qcow2").open("rb") as content:
            write(folder / "sha256", hashlib.file_digest(content, "sha256").hexdigest())
    return Image(f"{mirror.URL}/vm/{guest}.qcow2", (folder / "sha256").read_text())
