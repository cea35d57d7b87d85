"""The nftables table that holds the gate, and that keeps pods away from a lent machine and its networks.

It only ever refuses. `accept` ends this table alone, so the owner's own firewall still has its say.
"""

from __future__ import annotations

import ipaddress
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ....base.errors import FleetError
from ....nodes.addresses import PRIVATE, Network
from ...engine import stored
from ...engine.k3s_layout import POD_INTERFACES
from ...engine.system import Host
from ..k3s.footprint import tables
from . import gate

TABLE = ("inet", "gpufleet")
CONFIG = "/etc/gpufleet/protection.json"
FORMAT = 1
RUN_DIR = "/run/gpufleet-protection"
RULES = f"{RUN_DIR}/rules.nft"
# A wider route, such as a VPN's 0.0.0.0/1, is a way to the internet.
_WIDEST = {4: 8, 6: 16}
_FAMILIES = {4: "ip", 6: "ip6"}


def read_config(host: Host) -> dict[str, Any]:
    shape = {key: [str] for key in ("cluster_cidr", "service_cidr", "allow", "block")}
    fix = "`sudo gpufleet node protect` writes it again."
    config: dict[str, Any] | None = stored.read(host.path(CONFIG), FORMAT, lambda data: stored.shaped(data, shape), fix)
    if config is None:
        raise FleetError(f"{CONFIG} is missing. {fix}")
    return config


def nearby(host: Host) -> list[str]:
    """The networks that this machine is on or has a route of their own to, and its gateways."""
    found: list[str] = []
    for family in ("-4", "-6"):
        for route in json.loads(host.must("ip", "-json", family, "route", "show", "table", "all") or "[]"):
            if route.get("type", "unicast") in ("unicast", "local"):
                found += [route.get("dst", ""), *(hop.get("gateway", "") for hop in route.get("nexthops", [route]))]
    for link in json.loads(host.must("ip", "-json", "address", "show")):
        found += [f"{entry['local']}/{entry['prefixlen']}" for entry in link.get("addr_info", []) if "local" in entry]
    networks = _networks(text for text in found if text not in ("", "default"))
    return sorted({str(network) for network in networks if network.prefixlen >= _WIDEST[network.version]})


def ruleset(config: Mapping[str, Any] | None, near: Sequence[str], gated: bool = True) -> str:
    """One transaction, which replaces the table with no moment in between. Only a lent machine has a `config`."""
    table = " ".join(TABLE)
    chains = {**(_owners_chains(config, near) if config else {}), **(gate.chains() if gated else {})}
    body = "".join(
        f"  chain {name} {{\n" + "".join(f"    {rule}\n" for rule in rules) + "  }\n" for name, rules in chains.items()
    )
    return f"add table {table}\ndelete table {table}\ntable {table} {{\n{body}}}\n"


def _owners_chains(config: Mapping[str, Any], near: Sequence[str]) -> dict[str, list[str]]:
    pods, owners = config["cluster_cidr"], [*PRIVATE, *near]
    interfaces = ", ".join(f'"{name}"' for name in POD_INTERFACES)
    # Kubernetes gives the API server the first Service address. Any other Service could point at the LAN.
    api = [str(network[1]) for network in _networks(config["service_cidr"])]

    def from_pods(chain: str) -> list[str]:
        return [f"iifname {{ {interfaces} }} goto {chain}", *_match("{} saddr", pods, f"goto {chain}")]

    def hook(name: str) -> str:
        return f"type filter hook {name} priority filter - 10; policy accept;"

    # Not `ct state established`: a connection that a pod opened while the table was gone must not last.
    answers = "ct direction reply accept"
    # The narrowest range decides, and between equals a block.
    choices = [(text, "goto refuse") for text in config["block"]] + [(text, "goto opened") for text in config["allow"]]
    choices.sort(key=lambda choice: ipaddress.ip_network(choice[0]).num_addresses)
    chosen = [rule for text, verdict in choices for rule in _match("{} daddr", [text], verdict)]
    return {
        "refuse": ["meta l4proto tcp reject with tcp reset", "reject with icmpx type admin-prohibited"],
        # A pool's NetworkPolicy shuts these networks too. With this mark kube-router takes the packet as allowed.
        "opened": [*_match("{} daddr", owners, f"meta mark set meta mark | {gate.MATCHED}"), "accept"],
        "pod_to_machine": [answers, gate.NEIGHBOURS, *chosen, "goto refuse"],
        "pod_to_network": [
            answers,
            'iifname "cni0" oifname "cni0" accept',
            *_match("{} daddr", pods, "accept"),
            *_match("ct original {} daddr", api, "ct status dnat meta l4proto tcp ct original proto-dst 443 accept"),
            *chosen,
            *_match("{} daddr", owners, "goto refuse"),
        ],
        "input": [hook("input"), 'iifname "lo" accept', *from_pods("pod_to_machine")],
        "forward": [
            hook("forward"),
            *from_pods("pod_to_network"),
            # A NodePort or a hostPort.
            *_match("{} daddr", pods, "ct direction original ct status dnat goto refuse"),
        ],
    }


def listing(host: Host) -> str | None:
    result = host.run("nft", "list", "table", *TABLE)
    return result.out if result.ok else None


def remove(host: Host) -> None:
    if " ".join(TABLE) in (tables(host) or []):
        host.must("nft", "delete", "table", *TABLE)


class TableLoader:
    """Loads the table, and again whenever it or the machine's networks differ from last time."""

    def __init__(self, host: Host, lent: bool = True) -> None:
        self._host = host
        self._config = read_config(host) if lent else None
        self._loaded = ("", "")

    def refresh(self, gated: bool = True) -> bool:
        wanted = ruleset(self._config, nearby(self._host) if self._config else [], gated)
        if self._loaded == (wanted, listing(self._host)):
            return False
        self._host.write(RULES, wanted.encode(), 0o644)
        self._host.must("nft", "--file", RULES)
        self._loaded = (wanted, listing(self._host) or "")
        return True


def _networks(texts: Iterable[str]) -> list[Network]:
    return [ipaddress.ip_network(text, strict=False) for text in texts]


def _match(field: str, texts: Iterable[str], rest: str) -> list[str]:
    """A rule for each address family. nft refuses a set whose ranges overlap."""
    networks = _networks(texts)
    rules = []
    for version, family in _FAMILIES.items():
        own: list[Any] = [network for network in networks if network.version == version]
        if own:
            rules.append(
                f"{field.format(family)} {{ {', '.join(map(str, ipaddress.collapse_addresses(own)))} }} {rest}"
            )
    return rules


def public_addresses(host: Host) -> list[str]:
    """An IPv6 machine keeps taking new addresses from its /64, which stands for them."""
    links = json.loads(host.must("ip", "-json", "address", "show"))
    found = (entry["local"] for link in links for entry in link.get("addr_info", []) if "local" in entry)
    networks = {ipaddress.ip_network(f"{text}/64" if ":" in text else text, strict=False) for text in found}
    private = [ipaddress.ip_network(text) for text in (*PRIVATE, "::/64")]
    return sorted(str(network) for network in networks if not any(network.overlaps(each) for each in private))
