"""A pool's NetworkPolicy: what its pods may reach, and who may reach them."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...kube.client import KubeClient
from ...kube.paths import collection
from ...nodes.addresses import PRIVATE, Network, published
from ...nodes.names import GROUP, LENT_LABEL
from ..policy import Object
from .pool import LABEL
from .settings import is_range

NAME = "gpufleet-pool"
POLICIES = collection("networking.k8s.io/v1", "NetworkPolicy")
API_ENDPOINTS, API_SERVICE = collection("discovery.k8s.io/v1", "EndpointSlice", "default"), "kubernetes"
# The names of the policies that the pool had before this one.
EARLIER = f"{GROUP}/earlier-policies"
_INTERNET = ("0.0.0.0/0", "2000::/3")
# Teredo and 6to4 hold IPv4 addresses. Azure's hosts answer at a public address what others do at a link-local one.
_NOT_INTERNET = (*PRIVATE, "2001::/32", "2002::/16", "168.63.129.16/32")
_LINK_LOCAL = ("169.254.0.0/16", "fe80::/10")
# A lent machine says itself what its addresses are, and could name any number of others' to have them closed.
_MOST_OF_LENT = 2
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Surroundings(NamedTuple):
    """`cluster` is the nodes' addresses and the ranges of pods and Services. `api` are the rules for its servers."""

    cluster: list[Network]
    api: list[Object]


def survey(api: KubeClient, nodes: Sequence[Object], variables: Mapping[str, str]) -> Surroundings:
    """`variables` are the hub's. A Node's word only ever closes an address: the servers' come from the API itself."""
    found = api.get(API_ENDPOINTS, API_SERVICE) or {}
    servers = _networks(address for each in found.get("endpoints") or [] for address in each["addresses"])
    ports = [{"port": each["port"], "protocol": "TCP"} for each in found.get("ports") or []]
    ranges = [text for key in ("cluster", "service") for text in variables.get(f"gpufleet_{key}_cidr", "").split(",")]
    # A rule that names no address or no port would allow all.
    rules = [{"ports": ports, "to": [_block(server, []) for server in servers]}] if servers and ports else []
    return Surroundings([*servers, *_networks(ranges), *(each for node in nodes for each in _addresses(node))], rules)


def wanted(pool: str, opened: Mapping[str, Sequence[str]], around: Surroundings, present: Sequence[Object]) -> Object:
    """`opened` is what is opened to each pool, and `present` the policies that this pool has now.

    Policies add up. So where an admin had closed the whole pool before, this one opens only what they ask it to.
    """
    own: Object = {"podSelector": {}}
    dns = {
        "ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")],
        "to": [{**_namespaces(["kube-system"]), "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}],
    }
    closed = [*_networks(_NOT_INTERNET), *around.cluster]
    internet = {"to": [_block(network, closed) for network in _networks(_INTERNET)]}
    # KubeVirt's port-forward, an ingress controller and monitoring all come from outside the pools.
    no_pool = {"namespaceSelector": {"matchExpressions": [{"key": LABEL, "operator": "DoesNotExist"}]}}
    earlier = _earlier(present)
    governed = {side for each in present if _is_whole(each, earlier) for side in each["spec"].get("policyTypes", [])}
    ingress = [] if "Ingress" in governed else [{"from": [own, no_pool]}]
    egress = [] if "Egress" in governed else [{"to": [own]}, dns, *around.api, internet]

    if guests := sorted(other for other, targets in opened.items() if pool in targets):
        ingress.append({"from": [_namespaces(guests)]})
    if hosts := [target for target in opened[pool] if not is_range(target)]:
        egress.append({"to": [_namespaces(hosts)]})
    # A rule each: kube-router keeps one set for a rule, in which one block's exceptions would hold for the others.
    inside = [*_networks(_LINK_LOCAL), *around.cluster]
    egress += [{"to": [_block(network, inside)]} for network in _networks(filter(is_range, opened[pool]))]
    rules = {side: each for side, each in (("ingress", ingress), ("egress", egress)) if each}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": NAME, "namespace": pool, "annotations": {EARLIER: " ".join(earlier)}},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], **rules},
    }


def is_stored(present: Sequence[Object], policy: Object) -> bool:
    return any(each["metadata"]["name"] == NAME and each["spec"] == policy["spec"] for each in present)


def _earlier(present: Sequence[Object]) -> list[str]:
    named = {each["metadata"]["name"]: each["metadata"] for each in present}
    return str(named[NAME].get("annotations", {}).get(EARLIER, "")).split() if NAME in named else sorted(named)


def _is_whole(policy: Object, earlier: Sequence[str]) -> bool:
    """One that selects pods by label binds no tenant, who chooses the labels."""
    return policy["metadata"]["name"] in earlier and not any(policy["spec"].get("podSelector", {}).values())


def _addresses(node: Object) -> list[Network]:
    """An IPv6 machine takes further addresses from its /64, and reports only one."""
    listed = (each.get("address", "") for each in node.get("status", {}).get("addresses") or [])
    single = [each for each in _networks(text for text in listed if "/" not in text) if not each.is_loopback]
    found = [each if each.version == 4 else each.supernet(new_prefix=64) for each in single]
    if LENT_LABEL not in node["metadata"].get("labels", {}):
        return [*found, *_networks(published(node) or [])]
    return [each for version in (4, 6) for each in [one for one in found if one.version == version][:_MOST_OF_LENT]]


def _networks(texts: Iterable[str]) -> list[Network]:
    """Host names among a Node's addresses are passed over."""
    found = set()
    for text in texts:
        with suppress(ValueError):
            found.add(ipaddress.ip_network(text.replace("%", " ")))
    return sorted(found, key=ipaddress.get_mixed_type_key)


def _block(network: Any, closed: Sequence[Network]) -> Object:
    """The range, without those of `closed` that are narrower."""
    inside: list[Any] = [each for each in closed if each.version == network.version and each != network]
    left_out = list(ipaddress.collapse_addresses(each for each in inside if each.subnet_of(network)))
    # Kubernetes refuses an exception that is the whole range.
    left_out = list(network.subnets()) if left_out == [network] else left_out
    return {"ipBlock": {"cidr": str(network), **({"except": list(map(str, left_out))} if left_out else {})}}


def _namespaces(names: Sequence[str]) -> Object:
    return {"namespaceSelector": {"matchExpressions": [{"key": _NAMESPACE_NAME, "operator": "In", "values": names}]}}
