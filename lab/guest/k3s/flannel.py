"""The pod network: a bridge on each node, and a route to every other node's pods, as flannel's host-gw has."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import kube, log, paths
from .log import FatalError
from .settings import Cluster, Node

_PUBLIC_IP = "flannel.alpha.coreos.com/public-ip"
# Name and type of the device that each overlay backend needs the kernel to make.
_DEVICES = {
    "vxlan": ("flannel.1", "vxlan", "id", "1", "dstport", "8472"),
    "wireguard-native": ("flannel-wg", "wireguard"),
}


def annotations(cluster: Cluster, node: Node) -> dict[str, str]:
    if cluster.flannel_backend == "none":
        return {}
    address = (node.external_ips if cluster.flannel_external_ip and node.external_ips else node.ips)[0]
    return {_PUBLIC_IP: address, "flannel.alpha.coreos.com/backend-type": cluster.flannel_backend.split("-native")[0]}


def routes(nodes: Mapping[str, kube.Object], own_name: str) -> dict[str, str]:
    """Each other node's pod network, with its gateway."""
    return {
        node["spec"]["podCIDR"]: node["metadata"]["annotations"][_PUBLIC_IP]
        for name, node in nodes.items()
        if name != own_name and "podCIDR" in node["spec"] and _PUBLIC_IP in node["metadata"].get("annotations", {})
    }


def run(api: kube.Client, cluster: Cluster, node: Node, agent: Path) -> None:
    if cluster.flannel_backend == "none":
        return
    log.info(f"Starting flannel with backend {cluster.flannel_backend}")
    _make_device(cluster.flannel_backend)
    _masquerade(cluster.cluster_cidr)
    subnet = None
    for nodes in api.snapshots(kube.NODES):
        assigned = nodes.get(node.name, {}).get("spec", {}).get("podCIDR")
        if assigned and assigned != subnet:
            subnet = assigned
            _configure_cni(agent, cluster, assigned)
        _set_routes(cluster.cluster_cidr, routes(nodes, node.name))


def _make_device(backend: str) -> None:
    if backend not in _DEVICES:
        return
    name, *kind = _DEVICES[backend]
    if not _succeeds("ip", "link", "show", name) and not _succeeds("ip", "link", "add", name, "type", *kind):
        raise FatalError("flannel exited: failed to register flannel network: operation not supported")
    log.warning(f"The lab's k3s stand-in carries {backend} traffic over plain routes")


def _masquerade(network: str) -> None:
    rule = ["POSTROUTING", "-s", network, "!", "-d", network, "-m", "comment", "--comment", "flanneld masq"]
    rule += ["-j", "MASQUERADE"]
    if not _succeeds("iptables", "-w", "-t", "nat", "-C", *rule):
        subprocess.run(["iptables", "-w", "-t", "nat", "-A", *rule], check=True)


def _configure_cni(agent: Path, cluster: Cluster, subnet: str) -> None:
    settings = f"FLANNEL_NETWORK={cluster.cluster_cidr}\nFLANNEL_SUBNET={subnet.replace('.0/', '.1/')}\n"
    paths.write(Path("/run/flannel/subnet.env"), settings, 0o644)
    bridge = {
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": True,
        "hairpinMode": True,
        "forceAddress": True,
        "ipam": {"type": "host-local", "subnet": subnet},
    }
    plugins = [bridge, {"type": "portmap", "capabilities": {"portMappings": True}}]
    network = {"name": "cbr0", "cniVersion": "1.0.0", "plugins": plugins}
    paths.write(agent / "etc/cni/net.d/10-flannel.conflist", json.dumps(network))


def _set_routes(network: str, wanted: Mapping[str, str]) -> None:
    table = subprocess.run(["ip", "-json", "route", "show", "root", network], capture_output=True, check=True).stdout
    present = {route["dst"]: route["gateway"] for route in json.loads(table) if "gateway" in route}
    for subnet in present.keys() - wanted.keys():
        _succeeds("ip", "route", "del", subnet)
    for subnet, gateway in wanted.items() - present.items():
        if not _succeeds("ip", "route", "replace", subnet, "via", gateway):
            log.error(f"Error adding route to {subnet} via {gateway}: network is unreachable")


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
