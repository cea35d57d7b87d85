"""Users, tokens and registrations, through the hub's REST API or straight from the cluster. Both give the same data."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.hub_client import HubClient, HubRefused

from ..common import access

if TYPE_CHECKING:
    from .registry_direct import Direct


class ThroughHub:
    def __init__(self, hub: HubClient) -> None:
        self._ask = hub.request

    def users(self) -> Any:
        return self._ask("GET", "/users")

    def add_user(self, name: str, role: str) -> Any:
        return self._ask("POST", "/users", {"name": name, "role": role})

    def remove_user(self, name: str) -> None:
        self._ask("DELETE", _path("users", name))

    def add_key(self, name: str) -> Any:
        return self._ask("POST", _path("users", name, "keys"))

    def revoke_key(self, name: str, key_id: str) -> None:
        self._ask("DELETE", _path("users", name, "keys", key_id))

    def tokens(self) -> Any:
        return self._ask("GET", "/tokens")

    def create_token(self, owner: str, ttl: str, description: str) -> Any:
        return self._ask("POST", "/tokens", {"owner": owner, "ttl": ttl, "description": description})

    def revoke_token(self, token_id: str) -> Any:
        return self._ask("DELETE", _path("tokens", token_id))

    def owner_of(self, node: str) -> str:
        return next((str(found["owner"]) for found in self._ask("GET", "/registrations") if found["name"] == node), "")

    def volumes_on(self, node: str) -> Any:
        try:
            return self._ask("GET", _path("nodes", node, "volumes"))
        except HubRefused as error:
            # The deletion itself says what is wrong with the name.
            if error.status != 404:
                raise
        return []

    def delete_node(self, name: str, release: bool) -> bool:
        return bool(self._ask("DELETE", _path("nodes", name) + "?release=true" * release)["changed"])


def connect(kubeconfig: Path | None) -> "ThroughHub | Direct":
    """For a person. A node's own identity has no say in these."""
    found = access.resolve(kubeconfig)
    if found.way is access.Way.NODE:
        raise FleetError("This needs your own login, and root has none. Run it without sudo.")
    if found.hub:
        return ThroughHub(found.hub)
    from .registry_direct import Direct

    return Direct(*found.store())


def checked_id(typed: str, metavar: str, listing: str) -> str:
    """A whole token or key, given by mistake, is neither repeated nor sent in a path."""
    found = typed.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{10}", found):
        raise typer.BadParameter(f"Give the 10 characters that `{listing}` shows.", param_hint=metavar)
    return found


def _path(*parts: str) -> str:
    for part in parts:
        if not part.strip(". ") or "/" in part:
            raise FleetError(f"{part[:80]!r} is no name. Use letters, digits, hyphens and dots.")
    return "".join(f"/{quote(part, safe='', errors='replace')}" for part in parts)
