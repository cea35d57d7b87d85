"""What a server knows about the cluster, and other machines need in order to join it. None of it is secret."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from ...errors import FleetError
from ..hub import published
from ..hub.layout import HUB, NAMESPACE
from ..manifest import Manifest
from ..system import Host, wait_until
from . import tokens
from .kubectl import ApiError, get, kubectl
from .layout import ADMIN_KUBECONFIG, OPERATOR_LABEL, SERVER_LABEL

# k3s' component, and its Deployment. On a lent machine these would vanish whenever it is switched off.
SERVER_ADDONS = {"coredns": "coredns", "metrics-server": "metrics-server", "local-storage": "local-path-provisioner"}


def describe_cluster(host: Host) -> dict[str, Any]:
    recorded = server_record(host)
    nodes = [node["metadata"] for node in get(host, "/api/v1/nodes")["items"]]
    return {
        "url": recorded["url"],
        "version": recorded["version"],
        "ca_hash": tokens.ca_hash(tokens.server_token(host)),
        "nodes": [node["name"] for node in nodes],
        "gpu_operator": any(OPERATOR_LABEL in node.get("labels", {}) for node in nodes),
        "hub": _hub(host),
    }


def _hub(host: Host) -> dict[str, Any]:
    found = get(host, f"/api/v1/namespaces/{NAMESPACE}/configmaps?fieldSelector=metadata.name={HUB}")["items"]
    settings = published.decode(found[0]) if found else {}
    return {key: settings[key] for key in ("addresses", "pin")} if settings else {}


def remote_kubeconfig(host: Host) -> str:
    url = server_record(host)["url"]
    text, found = re.subn(r"(?m)^(\s*server:).*", lambda line: f"{line[1]} {url}", host.read(ADMIN_KUBECONFIG) or "")
    if not found:
        raise FleetError(f"{ADMIN_KUBECONFIG} is missing or damaged. Restart k3s, which writes it anew.")
    return f"{text}\n"


def server_record(host: Host) -> dict[str, Any]:
    recorded: dict[str, Any] = Manifest(host).section("settings").get("k3s", {})
    if recorded.get("role") != "server":
        raise FleetError("The site playbook has not set up a k3s server there.")
    return recorded


def addons(disabled: Sequence[str]) -> list[str]:
    return [deployment for component, deployment in SERVER_ADDONS.items() if component not in disabled]


def roaming(host: Host, wanted: Sequence[str]) -> list[str]:
    """Those of these Deployments that exist and may run on any node."""
    return [name for name, selector in _selectors(host).items() if name in wanted and SERVER_LABEL not in selector]


def pin_to_servers(host: Host, wanted: Sequence[str], seconds: float) -> None:
    """k3s merges its manifests into the objects at each start, so a selector key of ours stays."""

    def deployed() -> bool:
        try:
            return set(wanted) <= set(_selectors(host))
        except ApiError:
            return False

    if not wait_until(deployed, seconds, interval=1):
        absent = ", ".join(name for name in wanted if name not in _selectors(host))
        raise FleetError(f"k3s has not deployed {absent}. If that is meant, list it in k3s_disable.")
    patch = json.dumps({"spec": {"template": {"spec": {"nodeSelector": {SERVER_LABEL: "true"}}}}})
    kubectl(host, "patch", "deployment", *wanted, "--namespace=kube-system", "--type=merge", f"--patch={patch}")


def _selectors(host: Host) -> dict[str, dict[str, str]]:
    found = get(host, "/apis/apps/v1/namespaces/kube-system/deployments")["items"]
    return {item["metadata"]["name"]: item["spec"]["template"]["spec"].get("nodeSelector", {}) for item in found}
