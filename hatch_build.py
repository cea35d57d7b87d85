"""Puts the Ansible collection into the wheel, at the place on sys.path where Ansible looks for it."""

import shutil
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COLLECTION = "ansible_collections/gpufleet/core"
PARTS = ("galaxy.yml", "meta", "playbooks", "plugins", "roles")


class CollectionHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":
            build_data["force_include_editable"] = {str(_link_tree(root)): "gpufleet_collection.pth"}
            return
        for part in PARTS:
            for file in [root / part, *(root / part).rglob("*")]:
                if file.is_file() and "__pycache__" not in file.parts:
                    build_data["force_include"][str(file)] = f"{COLLECTION}/{file.relative_to(root)}"


def _link_tree(root: Path) -> Path:
    """Lay the collection out as links into the checkout, and return a .pth file that names the layout."""
    base = root / "build/editable"
    shutil.rmtree(base, ignore_errors=True)
    (base / COLLECTION).mkdir(parents=True)
    for part in (*PARTS, "src"):
        (base / COLLECTION / part).symlink_to(root / part)
    pth = base / "gpufleet_collection.pth"
    pth.write_text(f"{base}\n")
    return pth
