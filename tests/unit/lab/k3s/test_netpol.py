"""The stand-in for kube-router. The packets themselves are sent in tests/lab/isolation."""

from lab.guest.k3s import netpol
from lab.guest.k3s.netpol_rules import World, chains

HERE, THERE = "192.0.2.1", "192.0.2.2"
NAMESPACES = [{"metadata": {"name": "red", "labels": {"pool": "red"}}}, {"metadata": {"name": "system"}}]


def pod(namespace, ip, host=HERE, phase="Running", **spec):
    ports = [{"name": "web", "protocol": "TCP", "containerPort": 8080}]
    return {
        "metadata": {"namespace": namespace, "name": f"at-{ip}"},
        "spec": {"containers": [{"ports": ports}], **spec},
        "status": {"phase": phase, "podIP": ip, "hostIP": host},
    }


def rules(pods, **spec):
    policy = {"metadata": {"namespace": "red", "name": "only"}, "spec": {"podSelector": {}, **spec}}
    return chains(World(pods, NAMESPACES, [policy] if spec else []), "10.43.0.0/16", [HERE])


def test_only_living_local_pods_with_an_address_of_their_own_are_filtered():
    spared = [pod("red", ""), pod("red", "10.42.0.3", phase="Succeeded"), pod("red", HERE, hostNetwork=True)]
    found = rules([pod("red", "10.42.0.2"), pod("red", "10.42.1.2", THERE), *spared])
    assert [rule.split()[:2] for rule in found["KUBE-ROUTER-FORWARD"]] == [["-d", "10.42.0.2"], ["-s", "10.42.0.2"]]


def test_the_narrowest_entry_of_all_a_rules_blocks_decides():
    blocks = [{"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}, {"cidr": "10.1.0.0/16"}, {"cidr": "2000::/3"}]
    found = rules([], policyTypes=["Egress"], egress=[{"to": [{"ipBlock": block} for block in blocks]}])
    match = "-g KUBE-NWPLCY-DEFAULT"
    assert [f"-d 10.1.0.0/16 {match}", "-d 10.0.0.0/8 -j RETURN", f"-d 0.0.0.0/0 {match}"] in found.values()


def test_peers_are_chosen_by_their_namespace_and_ports_by_name():
    outside = {"namespaceSelector": {"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]}}
    rule = {"from": [outside], "ports": [{"port": "web", "protocol": "TCP"}]}
    found = rules([pod("red", "10.42.0.2"), pod("system", "10.42.1.2", THERE)], policyTypes=["Ingress"], ingress=[rule])
    (members,) = (name for name, each in found.items() if each == ["-s 10.42.1.2 -g KUBE-NWPLCY-DEFAULT"])
    assert [f"-d 10.42.0.2 -p tcp --dport 8080 -j {members}"] in found.values()


def test_a_sync_removes_its_own_stale_chains_and_no_others():
    script = netpol.script(rules([]), ":KUBE-POD-FW-GONE - [0:0]\n:KUBE-SERVICES - [0:0]\n")
    assert "-X KUBE-POD-FW-GONE" in script
    assert "KUBE-SERVICES" not in script
