"""The code that a controller sends to its hosts. Every way of installing gpufleet gives the same files."""

import base64
import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ....base.errors import FleetError

COLLECTION = "ansible_collections/gpufleet/core"
REQUIREMENTS = f"{COLLECTION}/roles/runtime/files/requirements.txt"


def read_tree(directory: Path, prefix: str = "") -> dict[str, bytes]:
    """Every call of a module reads the whole tree, and pathlib would triple the cost."""
    files = {}
    for folder, folders, names in os.walk(directory):
        folders[:] = [name for name in folders if not _is_incidental(name)]
        inside = f"{folder}/"[len(f"{directory}/") :]
        for name in names:
            # An admin's kubeconfig that was fetched into a checkout must not travel to the nodes.
            kept = not _is_incidental(name) and not name.endswith((".md", ".kubeconfig", ".admin-key"))
            if kept and os.path.isfile(path := f"{folder}/{name}"):
                with open(path, "rb", buffering=0) as file:
                    files[f"{prefix}{inside}{name}"] = file.read()
    return files


def _is_incidental(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".") or name.endswith("~")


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
