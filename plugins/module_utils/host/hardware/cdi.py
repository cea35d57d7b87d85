"""What a CDI spec needs of the machine."""

from typing import Any

from ..engine.system import Host

Spec = dict[str, Any]


def missing_paths(host: Host, spec: Spec) -> list[str]:
    """A container cannot be created while one of these is missing."""
    parts = [spec["containerEdits"], *(device["containerEdits"] for device in spec.get("devices", []))]
    return [path for edits in parts for path in host_paths(edits) if not host.path(path).exists()]


def host_paths(edits: Spec) -> list[str]:
    return [
        *(node.get("hostPath", node["path"]) for node in edits.get("deviceNodes", [])),
        *(mount["hostPath"] for mount in edits.get("mounts", []) if mount["hostPath"].startswith("/")),
        *(hook["path"] for hook in edits.get("hooks", [])),
    ]
