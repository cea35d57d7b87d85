"""Whether the machine's own firewall shuts out the cluster. It is the owner's, so it is read and never changed.

A rule counts as opening a port whatever source it is limited to: the check finds what was forgotten, and is no proof.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....base.errors import Problem
from ....nodes.addresses import Network
from ...engine.system import Host
from .network import Port

_PORTS = r"[0-9]+(?:[-:][0-9]+)?(?:, ?[0-9]+(?:[-:][0-9]+)?)*"
_ADDRESS = r"(?:[0-9]+\.){3}[0-9]+(?:/[0-9]+)?|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*(?:/[0-9]+)?"


class Rule(NamedTuple):
    """Accepts these ports, or with none, all traffic from these sources."""

    ports: str = ""
    protocol: str = ""
    sources: Sequence[str] = ()


class Firewall(NamedTuple):
    name: str
    rules: list[Rule]
    open_port: Callable[[Port], str]
    trust: Callable[[Network], str]
    finish: str = ""


def problems(host: Host, ports: Sequence[Port], networks: Sequence[Network], own_ip: str | None) -> list[Problem]:
    firewall = _ufw(host) or _firewalld(host) or _iptables(host) or _nftables(host)
    if not firewall:
        return []
    trusted = [_network(source) for rule in firewall.rules if not rule.ports for source in rule.sources]

    def trusts(network: Network) -> bool:
        return any(n and n.overlaps(network) and n.prefixlen <= network.prefixlen for n in trusted)

    # A rule that trusts this machine's own subnet is taken to cover the others too.
    peers = bool(own_ip) and trusts(ipaddress.ip_network(str(own_ip)))
    closed = [port for port in ports if not peers and not any(_opens(rule, port) for rule in firewall.rules)]
    shut_out = [network for network in networks if not trusts(network)]
    if not closed and not shut_out:
        return []
    blocked = [*(f"port {port}" for port in closed), *(f"traffic from {network}" for network in shut_out)]
    commands = [*map(firewall.open_port, closed), *map(firewall.trust, shut_out), *filter(None, [firewall.finish])]
    fix = f"Run `{'; '.join(commands)}`, or if other rules already allow it, list firewall in preflight_ignore."
    return [Problem("firewall", f"The firewall ({firewall.name}) blocks {', '.join(blocked)}.", fix)]


def _network(text: str) -> Network | None:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None


def _opens(rule: Rule, port: Port) -> bool:
    spans = [re.split("[-:]", span) for span in re.split(", ?", rule.ports) if span]
    return rule.protocol in ("", port.protocol) and any(int(s[0]) <= port.number <= int(s[-1]) for s in spans)


def _ufw(host: Host) -> Firewall | None:
    status = host.run("ufw", "status", "verbose").out
    if not re.search(r"^Default: (deny|reject) \(incoming\)", status, re.MULTILINE):
        return None
    rules = []
    for target, source in re.findall(r"^(.+?)\s+(?:ALLOW|LIMIT) IN\s+(.+)$", status, re.MULTILINE):
        ports = re.search(rf"(?:^|\s)({_PORTS})(?:/(tcp|udp))?(?:\s|$)", target)
        rules.append(Rule(ports[1], ports[2] or "") if ports else Rule(sources=re.findall(_ADDRESS, source)))
    return Firewall("ufw", rules, lambda port: f"ufw allow {port}", lambda network: f"ufw allow from {network}")


def _firewalld(host: Host) -> Firewall | None:
    listing = host.run("firewall-cmd", "--list-all-zones")
    if not listing.ok:
        return None
    rules = []
    for zone in re.split(r"\n(?=\S)", listing.out):
        if not re.match(r".*\(.*(active|default)", zone):
            continue
        fields = dict(re.findall(r"^ +([a-z-]+): *(.*)$", zone, re.MULTILINE))
        if fields.get("target") == "ACCEPT":
            if "default" in zone.partition("\n")[0]:
                return None
            rules.append(Rule(sources=fields.get("sources", "").split()))
        rules += [Rule(*port) for port in re.findall(rf"({_PORTS})/(tcp|udp)", fields.get("ports", ""))]
        rules += [Rule(*port) for port in re.findall(rf'port="({_PORTS})" protocol="(tcp|udp)".*accept', zone)]
    return Firewall(
        "firewalld",
        rules,
        lambda port: f"firewall-cmd --permanent --add-port={port}",
        lambda network: f"firewall-cmd --permanent --zone=trusted --add-source={network}",
        "firewall-cmd --reload",
    )


def _iptables(host: Host) -> Firewall | None:
    listing = host.run("iptables", "--list-rules").out
    if not re.search(r"^-P INPUT DROP|^-A INPUT -j (DROP|REJECT)", listing, re.MULTILINE):
        return None
    rules = []
    for line in re.findall(r"^-A (?!FORWARD|OUTPUT|DOCKER|KUBE|FLANNEL).* -j ACCEPT", listing, re.MULTILINE):
        ports = re.search(rf"-p (tcp|udp) .*--dports? ({_PORTS})", line)
        rules.append(Rule(ports[2], ports[1]) if ports else Rule(sources=re.findall(r"-s (\S+)", line)))
    return Firewall(
        "iptables",
        rules,
        lambda port: f"iptables -I INPUT -p {port.protocol} --dport {port.number} -j ACCEPT",
        lambda network: f"ip{'6' if network.version == 6 else ''}tables -I INPUT -s {network} -j ACCEPT",
        "netfilter-persistent save",
    )


def _nftables(host: Host) -> Firewall | None:
    listing = host.run("nft", "--numeric-protocol", "list", "ruleset").out
    for table, body in re.findall(r"^table (\S+ \S+) \{(.*?)^\}", listing, re.MULTILINE | re.DOTALL):
        for chain, text in re.findall(r"^\tchain (\S+) \{(.*?)^\t\}", body, re.MULTILINE | re.DOTALL):
            closes = re.search(r"policy drop|^\s*(counter[ a-z0-9]* )?(drop|reject)\b", text, re.MULTILINE)
            if "hook input" in text and closes:
                return _nft_firewall(f"nft insert rule {table} {chain}", body)
    return None


def _nft_firewall(insert: str, table: str) -> Firewall:
    rules = []
    for line in re.findall(r"^.* accept\b", table, re.MULTILINE):
        ports = re.search(rf"(tcp|udp) dport (?:\{{ )?({_PORTS})", line)
        sources = re.findall(_ADDRESS, line) if "saddr" in line else []
        rules.append(Rule(ports[2], ports[1]) if ports else Rule(sources=sources))
    return Firewall(
        "nftables; also put the rules in its configuration file",
        rules,
        lambda port: f"{insert} {port.protocol} dport {port.number} accept",
        lambda network: f"{insert} ip{'6' if network.version == 6 else ''} saddr {network} accept",
    )
