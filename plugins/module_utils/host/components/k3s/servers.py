"""Which of several servers a machine's k3s is told about. Once it has joined, k3s learns of the others by itself."""

from __future__ import annotations

import json
import socket
from collections.abc import Callable, Mapping
from typing import Any

from ...engine.k3s_layout import DATA
from ...engine.system import Host
from .address import Address, parse_address

_BALANCER = f"{DATA}/agent/etc/k3s-agent-load-balancer.json"
_CONNECT_SECONDS = 5


def host_of(authority: str) -> str:
    return authority.rpartition(":")[0].strip("[]")


def _listens(address: Address) -> bool:
    try:
        socket.create_connection((address.host, address.port), _CONNECT_SECONDS).close()
    except OSError:
        return False
    return True


def choose_url(
    cluster: Mapping[str, Any], recorded: str | None, joining: bool, listens: Callable[[Address], bool] = _listens
) -> str:
    """A join needs a server that is up. Afterwards the choice stands, since another would restart k3s."""
    first = parse_address(cluster.get("url"))
    if not first:
        return str(recorded)
    others = (Address(host_of(each), first.port) for each in (cluster.get("hub") or {}).get("addresses", ()))
    servers = list(dict.fromkeys([first, *others]))
    if joining and len(servers) > 1:
        return next(filter(listens, servers), first).url
    return next((server for server in servers if server.url == recorded), first).url


def learnt_by_agent(host: Host) -> list[str]:
    """The hosts of the servers that the agent has heard of."""
    try:
        return [host_of(each) for each in json.loads(host.read(_BALANCER) or "")["ServerAddresses"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
