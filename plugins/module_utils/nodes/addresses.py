"""A node's public addresses. Its Node shows only one, and a pool's policy would take the others for the internet."""

from __future__ import annotations

import ipaddress
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from ..kube.client import KubeClient

Network = Union[ipaddress.IPv4Network, ipaddress.IPv6Network]
ANNOTATION, FORMAT = "gpufleet.io/public-addresses", 1
PRIVATE = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
    *("192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
    *("64:ff9b:1::/48", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"),
)


def publish(api: KubeClient, node_name: str, addresses: list[str]) -> None:
    path = f"/api/v1/nodes/{node_name}"
    if published(api.read(path)) not in (addresses, None):
        text = json.dumps({"version": FORMAT, "addresses": addresses}) if addresses else None
        api.patch(path, {"metadata": {"annotations": {ANNOTATION: text}}})


def published(node: Mapping[str, Any]) -> list[str] | None:
    """None if a later release wrote them. An owner could write anything here, so ask it of no lent node."""
    try:
        found = json.loads(node["metadata"].get("annotations", {})[ANNOTATION])
        return None if found["version"] > FORMAT else [str(ipaddress.ip_network(text)) for text in found["addresses"]]
    except (LookupError, TypeError, ValueError):
        return []
