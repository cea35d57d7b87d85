"""Finding the hub on each server. Only one that has the pinned key is sent anything."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from ...kube.client import KubeClient
from ...kube.objects import dig, name_of
from ...kube.paths import NODES
from ...nodes.access.hub_client import HubClient
from ...nodes.names import SERVER_LABEL
from ..store import Store
from . import settings


def hosts(api: KubeClient) -> dict[str, list[str]]:
    """Each server's addresses, by its name. No kubelet may give its Node that label."""
    return {
        name_of(node): [
            each["address"] for each in dig(node, "status", "addresses") or [] if each["type"] == "InternalIP"
        ]
        for node in api.list(NODES, labelSelector=SERVER_LABEL)
    }


def addresses(hosts: Sequence[str], port: int, published: Sequence[str]) -> list[str]:
    """A server whose hub has a port of its own is among the `published` ones with it."""
    ports = dict.fromkeys([str(port), *(address.rpartition(":")[2] for address in published)])
    return [f"[{host}]:{each}" if ":" in host else f"{host}:{each}" for each in ports for host in hosts]


def client(addresses: Sequence[str], pin: str, key: str, timeout: float) -> HubClient:
    made = HubClient(list(dict.fromkeys(addresses)), pin, key, timeout)
    made.pin_only = True
    return made


def any_hub(api: KubeClient, timeout: float) -> HubClient:
    """For an admin's kubeconfig. A server tries itself and its peers first: it may not reach their public names."""
    hub, data = Store(api).settings(), settings.require(api)
    host = urlsplit(f"//{api.server}").hostname or ""
    beside_api = addresses([host], data.port, hub.addresses)
    if not _is_loopback(host):
        return client([*hub.addresses, *beside_api], hub.pin, data.key, timeout)
    peers = addresses([each for found in hosts(api).values() for each in found], data.port, hub.addresses)
    return client([*beside_api, *peers, *hub.addresses], hub.pin, data.key, timeout)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
