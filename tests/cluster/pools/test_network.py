"""What a pool's NetworkPolicy says. These tests read it and dial nothing: the lab shows it enforced."""

import ipaddress
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reconcile
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import (
    NAMESPACES,
    NODES,
    collection,
    collection_of,
)
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import addresses
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools

from .conftest import GPU, container, eventually, pod

SERVER, PUBLIC, PUBLIC_6 = "192.168.7.2", "203.0.113.9", "2001:db8:1::9"


def policies(world, pool):
    return world.api.list(collection("networking.k8s.io/v1", "NetworkPolicy", pool))


def rules(world, pool, side):
    return [rule for each in policies(world, pool) for rule in each["spec"].get(side, [])]


def on_port(rule, port):
    return "ports" not in rule or port in [each["port"] for each in rule["ports"]]


def reaches(world, pool, address, port=443):
    def within(text):
        return ipaddress.ip_address(address) in ipaddress.ip_network(text)

    peers = [peer for rule in rules(world, pool, "egress") if on_port(rule, port) for peer in rule["to"]]
    blocks = [peer["ipBlock"] for peer in peers if "ipBlock" in peer]
    return any(within(block["cidr"]) and not any(map(within, block.get("except", []))) for block in blocks)


def selects(world, peer, own, other):
    """Whether it takes in every pod of the namespace `other`."""
    if "ipBlock" in peer or peer.get("podSelector"):
        return False
    if "namespaceSelector" not in peer:
        return own == other
    labels = world.api.get(NAMESPACES, other)["metadata"]["labels"]
    (term,) = peer["namespaceSelector"]["matchExpressions"]
    return labels.get(term["key"]) in {"In": term.get("values"), "DoesNotExist": [None]}[term["operator"]]


def passes(world, source, target):
    def allowed(own, side, key, other):
        peers = [peer for rule in rules(world, own, side) for peer in rule[key]]
        return not policies(world, own) or any(selects(world, peer, own, other) for peer in peers)

    return allowed(source, "egress", "to", target) and allowed(target, "ingress", "from", source)


def report(world, node, *reported):
    listed = [{"type": "ExternalIP", "address": each} for each in reported]
    world.patch(node, {"status": {"addresses": listed}}, "/status")
    reconcile.follow_pools(world.store)


def write_endpoints(world, *servers):
    world.api.apply(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "kubernetes", "namespace": "default"},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [each]} for each in servers],
            "ports": [{"name": "https", "port": 6443}],
        }
    )


def publish(world, node, *ranges):
    addresses.publish(world.rest, node, list(ranges))
    reconcile.follow_pools(world.store)


def serve_api(world, *servers):
    write_endpoints(world, *servers)
    reconcile.follow_pools(world.store)


@pytest.fixture(scope="module")
def pool(shared_world):
    return shared_world.pool({GPU: 1})


def test_a_pool_reaches_the_internet_and_no_private_range(world, pool):
    assert all(reaches(world, pool, address) for address in (PUBLIC, PUBLIC_6))
    closed = "169.254.0.1 10.42.0.9 172.16.0.1 192.168.1.20 100.64.0.1 224.0.0.1 fe80::1 fd00::1 ff02::1 2002:a00:1::1"
    assert [address for address in closed.split() if reaches(world, pool, address)] == []


def test_pools_are_apart_until_an_admin_opens_one_way(world, pool):
    other, system = world.pool({}), world.namespace()
    assert passes(world, other, other) and passes(world, system, other)
    assert not any(passes(world, *pair) for pair in ((other, pool), (pool, other), (other, system)))
    pools.put(world.ctx, other, {}, open=[pool, system])
    assert passes(world, other, pool) and passes(world, other, system) and not passes(world, pool, other)
    pools.put(world.ctx, other, {}, open=[])
    assert not passes(world, other, pool)
    assert other not in str(rules(world, pool, "ingress"))


def test_an_opening_ends_with_its_pool_and_does_not_pass_to_the_next_of_that_name(world):
    host = world.pool({})
    guest = world.pool({}, open=[host, "10.1.0.0/24"])
    planned = pools.delete(world.ctx, host, dry_run=True)["changes"]
    assert passes(world, guest, host)
    assert pools.delete(world.ctx, host)["changes"] == planned
    assert planned[1:] == [f"Close {host} to {guest}"]
    assert host not in str(rules(world, guest, "egress"))
    pools.put(world.ctx, host, {})
    reconcile.follow_pools(world.store)
    assert not passes(world, guest, host)
    assert reaches(world, guest, "10.1.0.1")


def test_the_api_is_reached_where_its_servers_are_and_on_no_other_port(world, pool):
    serve_api(world, SERVER, "198.51.100.2")
    for address in (SERVER, "198.51.100.2"):
        assert [port for port in (22, 2379, 6443, 10250) if reaches(world, pool, address, port)] == [6443]
    serve_api(world)
    assert not reaches(world, pool, SERVER, 6443)


def test_a_nodes_public_addresses_are_closed_for_as_long_as_it_has_them(world, pool):
    node = world.node()
    report(world, node, PUBLIC, PUBLIC_6, "a-name", "0.0.0.0/1")
    assert not any(reaches(world, pool, address, 22) for address in (PUBLIC, PUBLIC_6, "2001:db8:1::77"))
    assert reaches(world, pool, "1.2.3.4")
    publish(world, node, "1.2.3.4/32")
    assert not reaches(world, pool, "1.2.3.4")
    assert reconcile.follow_pools(world.store) == []
    world.api.delete(NODES, node)
    assert f"Set the network policy of {pool}" in reconcile.follow_pools(world.store)
    assert reaches(world, pool, PUBLIC)


def test_a_lent_node_that_lies_closes_little_and_opens_nothing(world, pool):
    serve_api(world, SERVER)
    node, claimed = world.node(), [f"203.0.113.{number}" for number in range(1, 40)]
    world.store.save(replace(world.store.get(Registration, node), lent=True))
    roster.synchronise(world.store)
    eventually(lambda: "gpufleet.io/lent" in world.patch(node, {}, "/status")["metadata"]["labels"])
    report(world, node, *claimed)
    publish(world, node, "203.0.113.0/24")
    assert sum(not reaches(world, pool, address) for address in claimed) == 2
    report(world, node, SERVER, "192.168.1.20")
    assert reaches(world, pool, SERVER, 6443)
    assert not reaches(world, pool, "192.168.1.20", 6443)


def test_a_range_opens_no_node_or_pod_within_it_and_an_address_opens_itself(world):
    pool = world.pool({}, open=["10.0.0.0/8", "10.5.0.2"])
    report(world, world.node(), "10.5.0.1", "10.5.0.2")
    asked = ("10.5.0.1", "10.5.0.2", "10.5.0.3", "10.42.0.9", "192.168.1.20")
    assert [address for address in asked if reaches(world, pool, address)] == ["10.5.0.2", "10.5.0.3"]


def test_an_earlier_pool_is_closed_and_its_admins_policy_is_not_widened(world):
    plain, sealed = world.earlier_pool(1), world.earlier_pool(1)

    def closing(pool):
        spec = {"podSelector": {}, "policyTypes": ["Egress"]}
        kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
        return world.api.create({**kind, "metadata": {"name": "own", "namespace": pool}, "spec": spec})

    own = closing(sealed)
    assert passes(world, plain, "default")
    reconcile.follow_pools(world.store)
    closing(plain)
    assert reconcile.follow_pools(world.store) == []
    assert not passes(world, plain, "default")
    assert (reaches(world, plain, PUBLIC), reaches(world, sealed, PUBLIC)) == (True, False)
    assert world.api.get(collection_of(own), "own") == own
    world.api.delete(collection_of(own), "own")
    reconcile.follow_pools(world.store)
    assert reaches(world, sealed, PUBLIC)


def test_no_container_keeps_the_right_to_forge_an_address(world, pool):
    drops = [{}, {"runAsUser": 1}, {"capabilities": {"drop": ["CHOWN"]}}, {"capabilities": {"drop": ["ALL"]}}]
    containers = [container({}, f"c{number}", securityContext=each) for number, each in enumerate(drops)]
    wanted = pod(pool, containers=containers, initContainers=[container({}, "init")])
    spec = world.admitted(wanted)["spec"]
    found = [each["securityContext"]["capabilities"]["drop"] for each in spec["containers"] + spec["initContainers"]]
    assert found == [["NET_RAW"], ["NET_RAW"], ["CHOWN", "NET_RAW"], ["ALL"], ["NET_RAW"]]
    adding = container({}, securityContext={"capabilities": {"add": ["NET_RAW"]}})
    assert "baseline" in world.refusal(pod(pool, containers=[adding]))
