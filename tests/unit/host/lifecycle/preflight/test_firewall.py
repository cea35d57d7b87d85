"""The tools' output here is synthetic."""

from ipaddress import ip_network

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.preflight.firewall import problems
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.preflight.network import Port

UFW = """Status: active
Default: deny (incoming), allow (outgoing), disabled (routed)

To                         Action      From
--                         ------      ----
22/tcp (OpenSSH)           ALLOW IN    Anywhere
51820/tcp                  ALLOW IN    Anywhere
"""
UFW_OPEN = """6000:7000/tcp              ALLOW IN    Anywhere
51820                      ALLOW IN    192.0.2.0/24
Anywhere                   ALLOW IN    10.42.0.0/15
"""
FIREWALLD = """home
  target: default
  ports: 6443/tcp 51820/udp

public (default, active)
  target: default
  services: ssh
  ports: {}

trusted{}
  target: ACCEPT
  sources: {}
"""
IPTABLES = "-P INPUT ACCEPT\n-A INPUT -p tcp -m tcp --dport 22 -j ACCEPT\n{}-A INPUT -j REJECT --reject-with icmp\n"
IPTABLES_OPEN = """-A INPUT -p tcp -m multiport --dports 80,6443 -j ACCEPT
-A INPUT -p udp -m udp --dport 51820 -j ACCEPT
-A INPUT -s 10.42.0.0/16 -j ACCEPT
"""
NFT = "table inet filter {\n\tchain input {\n\t\ttype filter hook input priority filter; policy drop;\n%s\t}\n}\n"
NFT_OPEN = "\t\ttcp dport { 22, 6443 } accept\n\t\tudp dport 51820 accept\n\t\tip saddr 10.0.0.0/8 accept\n"
CASES = {
    "ufw": (UFW, UFW + UFW_OPEN, "ufw allow 51820/udp"),
    "firewall-cmd": (
        FIREWALLD.format("", "", ""),
        FIREWALLD.format("6443/tcp 51820-51821/udp", " (active)", "10.42.0.0/16"),
        "--zone=trusted --add-source=10.42.0.0/16",
    ),
    "iptables": (IPTABLES.format(""), IPTABLES.format(IPTABLES_OPEN), "-p tcp --dport 6443 -j ACCEPT"),
    "nft": (NFT % "", NFT % NFT_OPEN, "nft insert rule inet filter input udp dport 51820 accept"),
}


def check(host):
    return problems(host, [Port(6443), Port(51820, "udp")], [ip_network("10.42.0.0/16")], "192.0.2.5")


@pytest.mark.parametrize("tool", CASES)
def test_a_closed_firewall_is_reported_with_the_commands_that_open_it(host, tool):
    closed, opened, command = CASES[tool]
    host.on(tool, closed)
    (problem,) = check(host)
    assert problem.message.endswith("blocks port 6443/tcp, port 51820/udp, traffic from 10.42.0.0/16.")
    assert command in problem.fix
    host.on(tool, opened)
    assert check(host) == []


def test_no_firewall_is_no_problem(host):
    host.on("ufw", "Status: inactive\n")
    host.on("iptables", "-P INPUT ACCEPT\n-P FORWARD DROP\n")
    assert check(host) == []


def test_trusting_the_machines_own_subnet_opens_the_ports(host):
    host.on("ufw", UFW + "Anywhere  ALLOW IN  192.0.2.0/24\n")
    assert check(host)[0].message.endswith("blocks traffic from 10.42.0.0/16.")
