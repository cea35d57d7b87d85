"""A node's public addresses. Its Node shows only one, and a pool's policy would take the others for the internet."""

from __future__ import annotations

import ipaddress
import json
from collections.abc import Mapping
from typing import Any

from ...cluster.rest import Api
from ..system import Host
from .firewall import PRIVATE

ANNOTATION, FORMAT = "gpufleet.io/public-addresses", 1


def public(host: Host) -> list[str]:
    """An IPv6 machine keeps taking new addresses from its /64, which stands for them."""
    links = json.loads(host.must("ip", "-json", "address", "show"))
    found = (entry["local"] for link in links for entry in link.get("addr_info", []) if "local" in entry)
    networks = {ipaddress.ip_network(f"{text}/64" if ":" in text else text, strict=False) for text in found}
    private = [ipaddress.ip_network(text) for text in (*PRIVATE, "::/64")]
    return sorted(str(network) for network in networks if not any(network.overlaps(each) for each in private))


def publish(api: Api, node_name: str, addresses: list[str]) -> None:
    path = f"/api/v1/nodes/{node_name}"
    if published(api.request("GET", path)) not in (addresses, None):
        text = json.dumps({"version": FORMAT, "addresses": addresses}) if addresses else None
        api.request("PATCH", path, {"metadata": {"annotations": {ANNOTATION: text}}})


def published(node: Mapping[str, Any]) -> list[str] | None:
    """None if a later release wrote them. An owner could write anything here, so ask it of no lent node."""
    try:
        found = json.loads(node["metadata"].get("annotations", {})[ANNOTATION])
        return None if found["version"] > FORMAT else [str(ipaddress.ip_network(text)) for text in found["addresses"]]
    except (LookupError, TypeError, ValueError):
        return []
