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
    for file in directory.rglob("*"):
        relative = file.relative_to(directory)
        incidental = any(part == "__pycache__" or part.startswith(".") or part.endswith("~") for part in relative.parts)
        # An admin's kubeconfig that was fetched into a checkout must not travel to the nodes.
        if not incidental and file.suffix not in (".md", ".kubeconfig", ".admin-key") and file.is_file():
            files[f"{prefix}{relative}"] = file.read_bytes()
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
    return base64.b64encode(buffer.getvalue()).decode()


def unpack(text: str) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    if REQUIREMENTS not in files or any(name.startswith("/") or ".." in name.split("/") for name in files):
        raise FleetError("That is not gpufleet's code. Use the gpufleet.core.bundle lookup.")
    return files
