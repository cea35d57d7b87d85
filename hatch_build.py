"""Puts the Ansible collection into the wheel, at the place on sys.path where Ansible looks for it."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COLLECTION = "ansible_collections/gpufleet/core"
PARTS = ("examples", "galaxy.yml", "meta", "playbooks", "plugins", "roles")
# Hatch applies none of its own exclusions to files that a hook adds.
STRAYS = (".*", "*~", "*.kubeconfig*", "__pycache__")


class CollectionHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":
            build_data["force_include_editable"] = {str(_link_tree(root)): "gpufleet_collection.pth"}
            return
        for part in PARTS:
            for file in [root / part, *(root / part).rglob("*")]:
                relative = file.relative_to(root)
                if file.is_file() and not any(fnmatch(name, glob) for name in relative.parts for glob in STRAYS):
                    build_data["force_include"][str(file)] = f"{COLLECTION}/{relative}"


def _link_tree(root: Path) -> Path:
    """Lay the collection out as links into the checkout, and return a .pth file that names the layout."""
    base = root / "build/editable"
    (base / COLLECTION).mkdir(parents=True, exist_ok=True)
    for part in (*PARTS, "src"):
        link = base / COLLECTION / part
        # Links that are right stay, since another environment may be running from them.
        if not (link.is_symlink() and link.readlink() == root / part):
            link.unlink(missing_ok=True)
            link.symlink_to(root / part)
    pth = base / "gpufleet_collection.pth"
    pth.write_text(f"{base}\n")
    return pth
