"""What a machine runs, and what it ran before an upgrade that has not ended."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ....nodes.releases import DRIVER, GPUFLEET, K3S
from ...components.runtime import bundle
from ...engine.layout import CODE
from ...engine.manifest import STATE_DIR, UPGRADING, Manifest
from ...engine.system import Host
from ...hardware.driver_state import loaded_module

KEPT = f"{STATE_DIR}/before-upgrade"
KEPT_K3S, KEPT_CODE = f"{KEPT}/k3s", f"{KEPT}/code"
_VERSION_FILE = f"{bundle.COLLECTION}/plugins/module_utils/version.py"


def unfinished(manifest: Manifest) -> dict[str, Any]:
    """Empty if there is none."""
    return dict(manifest.section("pending").get(UPGRADING) or {})


def release_of(files: Mapping[str, bytes]) -> str:
    """Such as `0.1.0+5d41402a`. The digest tells two builds of one version apart."""
    return f"{_version(files.get(_VERSION_FILE))}+{bundle.digest(files)[:8]}" if files else ""


def installed_code(host: Host) -> dict[str, bytes]:
    return bundle.read_tree(host.path(CODE))


def installed_version(host: Host) -> str:
    return _version(host.read_bytes(f"{CODE}/{_VERSION_FILE}"))


def lags_behind(host: Host, notice: Mapping[str, Any]) -> bool:
    """Whether an upgrade to what a rollout's notice names would find anything to do. It needs no root."""
    manifest = Manifest(host)
    recorded, loaded = manifest.section("settings"), loaded_module(host)
    driver = recorded.get("nvidia_driver", {}).get("installed")
    have = {**driver, "version": loaded.version if loaded else ""} if driver else notice[DRIVER]
    return (
        bool(unfinished(manifest))
        or installed_version(host) != notice[GPUFLEET]
        or recorded.get(K3S, {}).get("version") != notice[K3S]
        or any(str(have[name]) != value for name, value in notice[DRIVER].items())
    )


def _version(source: bytes | None) -> str:
    found = re.search(rb'^VERSION = "([0-9A-Za-z.-]{1,40})"', source or b"", re.MULTILINE)
    return found[1].decode() if found else ""
