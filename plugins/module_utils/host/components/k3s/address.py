"""The servers' addresses, from what people type to the URL that k3s takes."""

from __future__ import annotations

import ipaddress
import json
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ....base.values import BadSetting, as_text
from ...engine.k3s_layout import DATA
from ...engine.system import Host

SETTING = "gpufleet_hub_address"
DEFAULT_PORT = 6443
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_BALANCER = f"{DATA}/agent/etc/k3s-agent-load-balancer.json"
_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Address:
    host: str
    port: int = DEFAULT_PORT

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self.authority}"


def parse_address(value: object, name: str = SETTING, usual_port: int = DEFAULT_PORT) -> Address | None:
    """Takes a name or an IP address, with or without a port and `https://`."""
    text = as_text(value, name).lower()
    if not text:
        return None
    if "@" in text:
        raise BadSetting(name, "holds a user name", f"Give only the host, and a port if it is not {usual_port}.")
    scheme, separator, rest = text.rpartition("://")
    if separator and scheme != "https":
        raise BadSetting(name, f"is {text!r}, but k3s needs https://", f"Use https://{rest}.")
    rest = rest.rstrip("/")
    match = re.fullmatch(r"\[(.+:.*|:.+)\](?::([0-9]{1,5}))?|([^:]+)(?::([0-9]{1,5}))?", rest)
    host, port = (match[1] or match[3], int(match[2] or match[4] or usual_port)) if match else (rest, usual_port)
    # k3s also takes the port above its own.
    if not 0 < port < 65535:
        raise BadSetting(name, f"has the port {port}", "Use a port from 1 to 65534.")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        host = host.removesuffix(".")
        is_name = re.fullmatch(rf"({_LABEL}\.)*{_LABEL}", host) and not host.rpartition(".")[2].isdigit()
        if is_name and len(host) <= 253:
            return Address(host, port)
    else:
        if not (ip.is_unspecified or ip.is_multicast or "%" in host):
            return Address(str(ip), port)
    fix = "Give a name or an IP address, such as hub.example.org, 192.0.2.10:6443 or [2001:db8::10]:6443."
    raise BadSetting(name, f"is {text!r}, which gives no URL that k3s accepts", fix)


def own_address() -> str | None:
    """The address of the default route, which k3s also takes. Connecting a datagram socket sends nothing."""
    for family, beyond in ((socket.AF_INET, "192.0.2.1"), (socket.AF_INET6, "2001:db8::1")):
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect((beyond, 9))
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return None


def forwarded_ip(host: str) -> str | None:
    """The IP address behind `host` if no interface here has it, as with a cloud's public address."""
    try:
        answers = sorted(socket.getaddrinfo(host, None, type=socket.SOCK_DGRAM))
    except OSError:
        raise BadSetting(SETTING, f"is {host!r}, which the server cannot resolve", "Check it, and DNS.") from None
    for family, kind, _, _, where in answers:
        try:
            with socket.socket(family, kind) as probe:
                probe.bind(where)
        except OSError:
            continue
        return None
    return str(answers[0][4][0])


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
    """The one server that k3s is told about. Once it has joined, it learns of the others by itself.

    A join needs a server that is up. Afterwards the choice stands, since another would restart k3s.
    """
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
