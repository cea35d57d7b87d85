"""The operator's mirrors and network settings on an owner's machine, so that `gpufleet node prepare` needs no flags."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from ...engine import proxy, stored
from ...engine.download import shown
from ...engine.plan import Plan
from ...engine.system import Host
from ..hub.settings import MIRRORS, SHARED_VARIABLES
from ..k3s import downloads

PRESETS = "/etc/gpufleet/presets.json"
FORMAT = 1
# All that a machine with no inventory takes from the hub, whatever a hub says.
TAKEN = (*SHARED_VARIABLES, proxy.URL_SETTING, proxy.BYPASS_SETTING, "k3s_airgap_images", "k3s_registry_mirrors")


def way_out(host: Host) -> dict[str, str]:
    """A server's proxy and image sources, for the hub to pass on. A proxy that needs a login stays unknown."""
    stored, shared = proxy.load(host.root), downloads.shareable(host)
    if stored.url:
        shared[proxy.BYPASS_SETTING] = ",".join(dict.fromkeys((*stored.cluster, *stored.no_proxy)))
    if stored.url and not stored.login:
        shared[proxy.URL_SETTING] = stored.url
    return shared


def public(variables: Mapping[str, Any]) -> dict[str, str]:
    """The settings that mean the same on any machine and that anyone may see."""
    chosen = {}
    for name, value in variables.items():
        text = value.strip() if isinstance(value, str) else ""
        if name in (*MIRRORS, proxy.URL_SETTING):
            if _is_public_address(text):
                chosen[name] = shown(text)
        elif name in TAKEN and text:
            chosen[name] = text
    return chosen


def _is_public_address(text: str) -> bool:
    """A folder exists on the operator's hosts only, and a query may be a signature."""
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and not (parts.query or parts.fragment or "@" in parts.path)


def plan_presets(plan: Plan, variables: Mapping[str, str]) -> None:
    plan.stored(PRESETS, json.dumps({"version": FORMAT, "variables": variables}, indent=1, sort_keys=True) + "\n")


def read_presets(host: Host) -> dict[str, str]:
    def variables(data: dict[str, Any]) -> dict[str, str]:
        return dict(stored.shaped(data["variables"], {str: str}))

    return stored.read(host.path(PRESETS), FORMAT, variables, "Run the invitation's first command again.") or {}
