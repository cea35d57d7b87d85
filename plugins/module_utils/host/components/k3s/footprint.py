"""What k3s and its components make for themselves. What stood there is recorded before k3s first starts."""

from __future__ import annotations

import json
import re
from typing import Any

from ...engine.k3s_layout import POD_INTERFACES, STATE
from ...engine.plan import Plan
from ...engine.system import Host

LINKS = (*POD_INTERFACES, "kube-ipvs0")
# What they set each to; None where that depends on the machine. The order is that in which they are restored.
FORWARDING = {
    "net/ipv4/ip_forward": "1",
    "net/ipv4/conf/default/forwarding": "1",
    # The kernel itself flips this one with ip_forward.
    "net/ipv4/conf/all/accept_redirects": None,
    "net/ipv6/conf/all/forwarding": "1",
    "net/ipv6/conf/default/forwarding": "1",
    "net/bridge/bridge-nf-call-iptables": "1",
    "net/bridge/bridge-nf-call-ip6tables": "1",
}
SYSCTLS = {
    **FORWARDING,
    "net/core/devconf_inherit_init_net": "1",
    "net/ipv4/conf/all/route_localnet": "1",
    "net/netfilter/nf_conntrack_max": None,
    "net/netfilter/nf_conntrack_tcp_timeout_established": "86400",
    "net/netfilter/nf_conntrack_tcp_timeout_close_wait": "3600",
    "kernel/keys/root_maxbytes": "25000000",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
}


def plan_record(plan: Plan) -> None:
    host = plan.host

    def record() -> None:
        plan.manifest.keep_first("sysctls", {key: host.read(f"/proc/sys/{key}") for key in SYSCTLS})
        own = [link["ifname"] for link in links(host) if link["ifname"] in LINKS]
        plan.manifest.keep_first("network", {"links": own, "tables": tables(host), "chains": chains(host)})

    plan.state(*STATE)
    if not plan.manifest.section("network"):
        plan.add("record the kernel's settings and the network as they are", record)


def links(host: Host) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = json.loads(host.run("ip", "-json", "-details", "link", "show").out or "[]")
    return found


def tables(host: Host) -> list[str] | None:
    """The nftables tables, as `family name`. None without nft."""
    result = host.run("nft", "list", "tables")
    return re.findall(r"^table (\S+ \S+)", result.out, re.MULTILINE) if result.ok else None


def chains(host: Host) -> list[str] | None:
    """The nftables chains that are on a hook, as `family table name`. None without nft."""
    result = host.run("nft", "--json", "list", "chains")
    if not result.ok:
        return None
    found = (entry.get("chain", {}) for entry in json.loads(result.out)["nftables"])
    return [f"{chain['family']} {chain['table']} {chain['name']}" for chain in found if "hook" in chain]
