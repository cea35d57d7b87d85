"""The code that a controller sends to its hosts. Every way of installing gpufleet gives the same files."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...errors import FleetError

COLLECTION = "ansible_collections/gpufleet/core"
REQUIREMENTS = f"{COLLECTION}/roles/runtime/files/requirements.txt"


def read_tree(directory: Path, prefix: str = "") -> dict[str, bytes]:
    files = {}
    for entry in directory.iterdir() if directory.is_dir() else ():
        name = entry.name
        if name == "__pycache__" or name.startswith(".") or name.endswith("~"):
            continue
        if entry.is_file():
            # An admin's kubeconfig that was fetched into a checkout must not travel to the nodes.
            if not name.endswith((".md", ".kubeconfig", ".admin-key")):
                files[f"{prefix}{name}"] = entry.read_bytes()
        elif not entry.is_symlink():
            files.update(read_tree(entry, f"{prefix}{name}/"))
    return files


def collect(collection: Path) -> dict[str, bytes]:
    """The Python package is inside the collection in a checkout or tarball, and beside it in a wheel."""
    places = (collection / "src/gpufleet", collection.parents[2] / "gpufleet")
    package = next((place for place in places if (place / "__init__.py").is_file()), None)
    if not package:
        raise FleetError(f"The collection at {collection} lacks its src folder. Install it again.")
    files = read_tree(package, "gpufleet/")
    for part in ("meta", "playbooks", "plugins", "roles"):
        files.update(read_tree(collection / part, f"{COLLECTION}/{part}/"))
    return files


def digest(files: Mapping[str, bytes]) -> str:
    listing = "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256(listing.encode()).hexdigest()


def pack(files: Mapping[str, bytes]) -> str:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED, compresslevel=3)
        archive.comment = digest(files).encode()
    return base64.b64encode(buffer.getvalue()).decode()


def packed_digest(text: str) -> str:
    """The digest of an archive's files, without unpacking them."""
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
        return archive.comment.decode()


def unpack(text: str) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    if REQUIREMENTS not in files or any(name.startswith("/") or ".." in name.split("/") for name in files):
        raise FleetError("That is not gpufleet's code. Use the gpufleet.core.bundle lookup.")
    return files
