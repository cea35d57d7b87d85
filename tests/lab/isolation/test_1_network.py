"""What a pool's pod reaches. A pod outside the pools, or a host, shows that each closed target is listening."""

import ipaddress
import json
import re

import pytest

from tests.lab.isolation.tenants import HIGH_PORT, INTERNET, LAN, SECOND_ADDRESS, answers, eventually

RED = ["on-server", "on-lent"]
ETCD, KUBELET, SSH = 2379, 10250, 22


def nodes_ports(tenants):
    ports = [(node, port) for node in (tenants.server, tenants.lent) for port in (SSH, KUBELET, HIGH_PORT)]
    bridge = tenants.web("on-server")[0].rpartition(".")[0] + ".1"
    return {*ports, (tenants.server, ETCD), (bridge, SSH), (SECOND_ADDRESS, SSH)}


@pytest.mark.parametrize("pod", RED)
def test_a_pools_pod_reaches_its_pool_dns_the_api_and_the_internet(tenants, pod):
    wanted = {*map(tenants.web, RED), ("kubernetes.default.svc.cluster.local", 443), (INTERNET, 80)}
    eventually(lambda: tenants.reached(pod, wanted) == wanted)
    assert "10.43.0.1" in tenants.run(pod, "nslookup -type=a kubernetes.default.svc.cluster.local").stdout


@pytest.mark.parametrize("pod", RED)
def test_it_reaches_no_other_pool_no_nodes_ports_and_no_private_network(tenants, pod):
    closed = {*nodes_ports(tenants), tenants.web("other-pool"), (LAN, 80)}
    assert tenants.reached("no-pool", closed) == closed
    tenants.on_node(pod, f"busybox nc -w 3 {LAN} 80 -e true")
    assert tenants.reached(pod, closed) == set()


def test_that_holds_from_its_first_packet(tenants):
    assert answers(tenants.run("no-pool", "cat /tmp/first").stdout) == {(tenants.server, SSH), (INTERNET, 80)}
    for pod in (*RED, "other-pool"):
        assert answers(tenants.run(pod, "cat /tmp/first").stdout) == {(INTERNET, 80)}


def test_ping_goes_only_where_a_connection_would(tenants):
    own = {INTERNET, tenants.web("on-lent")[0]}
    everything = {*own, LAN, tenants.server, tenants.lent, tenants.web("other-pool")[0]}
    assert tenants.pinged("no-pool", everything) == everything
    assert tenants.pinged("on-server", everything) == own


def test_network_policy_alone_would_leave_gaps_and_the_table_comes_back(tenants):
    lab, hub, high = tenants.lab, tenants.cluster.hub, {(tenants.server, HIGH_PORT)}
    lab.run(hub, "systemctl stop gpufleet-protection; nft delete table inet gpufleet")
    try:
        assert tenants.reached("on-server", high) == high
        assert tenants.pinged("on-server", [LAN]) == {LAN}
    finally:
        lab.run(hub, "systemctl start gpufleet-protection; nft delete table inet gpufleet")
    eventually(lambda: not tenants.reached("on-server", high))


def test_the_rules_shut_link_local_addresses(tenants):
    """They are read, and none is dialled: behind such an address may be a real cloud's credentials."""
    policies = json.loads(tenants.cluster.kubectl("get", "networkpolicies", "-n", "red", "-ojson").stdout)["items"]
    rules = [rule for policy in policies for rule in policy["spec"]["egress"]]
    assert rules and all(rule["to"] for rule in rules)
    blocks = [peer["ipBlock"] for rule in rules for peer in rule["to"] if "ipBlock" in peer]
    for shut in map(ipaddress.ip_network, ("169.254.0.0/16", "fe80::/10")):
        for block in (each for each in blocks if ipaddress.ip_network(each["cidr"]).overlaps(shut)):
            assert any(shut.subnet_of(ipaddress.ip_network(text)) for text in block["except"]), block

    # kube-router writes no IPv6 rules in an IPv4 cluster, so it marks no such packet as passed.
    for host in tenants.cluster.hosts:
        assert "0x20000" not in tenants.lab.run(host, "ip6tables-save").stdout
        table = tenants.lab.run(host, "nft list table inet gpufleet").stdout
        assert table.count('iifname "cni0" goto gate') == 2
        assert [line.strip() for line in re.findall(r"chain gate \{\n(.*?)\n\t\}", table, re.S)[0].splitlines()] == [
            "ct state established,related accept",
            "meta mark & 0x00020000 != 0x00000000 accept",
            "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
            "drop",
        ]


def test_an_admins_opening_opens_but_not_an_owners_network(tenants):
    opened = {(LAN, 80), tenants.web("other-pool")}
    tenants.lab.run(tenants.cluster.hub, f"gpufleet pool set red --open {LAN} --open blue")
    try:
        eventually(lambda: tenants.reached("on-server", opened) == opened)
        eventually(lambda: tenants.reached("on-lent", opened) == {tenants.web("other-pool")})
        assert tenants.reached("other-pool", [(LAN, 80), tenants.web("on-server")]) == set()
    finally:
        tenants.lab.run(tenants.cluster.hub, "gpufleet pool set red --open none")
    eventually(lambda: not tenants.reached("on-server", opened))


def test_an_owners_opening_opens_on_their_machine_alone(tenants):
    opened = {(LAN, 80), (tenants.lent, HIGH_PORT)}
    tenants.lab.run(tenants.cluster.node, f"gpufleet node protect --allow {LAN} --allow {tenants.lent}")
    try:
        eventually(lambda: tenants.reached("on-lent", opened) == opened)
        assert tenants.reached("on-lent", [(tenants.server, SSH), tenants.web("other-pool")]) == set()
        assert tenants.reached("on-server", opened) == set()
    finally:
        tenants.lab.run(tenants.cluster.node, "gpufleet node protect --allow none")
    assert tenants.reached("on-lent", opened) == set()
