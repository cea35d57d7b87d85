"""What a server knows about the cluster, and other machines need in order to join it. None of it is secret."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ....kube.errors import ApiError, NotFound
from ....kube.objects import annotations_of, labels_of
from ....kube.paths import NODES, collection, member
from ....nodes.access import hub_settings
from ....nodes.names import HUB, NAMESPACE, OPERATOR_LABEL, SERVER_LABEL
from ...engine.k3s_layout import ADMIN_KUBECONFIG
from ...engine.manifest import Manifest
from ...engine.system import Host
from . import tokens
from .address import Address, own_address, parse_address
from .api import connect
from .settings import chosen_ip

# When the cluster was last restored: in its description, in an agent's manifest, and on the hub's ConfigMap.
RESTORED = "restored"
_RESTORED_AT = "gpufleet.io/restored"
_HUB = member(collection("v1", "ConfigMap", NAMESPACE), HUB)
_DEPLOYMENTS = collection("apps/v1", "Deployment", "kube-system")
# k3s' component, and its Deployment. On a lent machine these would vanish whenever it is switched off.
SERVER_ADDONS = {"coredns": "coredns", "metrics-server": "metrics-server", "local-storage": "local-path-provisioner"}


def describe_cluster(host: Host) -> dict[str, Any]:
    recorded = server_record(host)
    api = connect(host)
    nodes, hub = api.by_name(NODES), api.get(_HUB) or {}
    restored = annotations_of(hub).get(_RESTORED_AT)
    return {
        "url": recorded["url"],
        "version": recorded["version"],
        "ca_hash": tokens.ca_hash(tokens.server_token(host)),
        "nodes": list(nodes),
        "gpu_operator": any(OPERATOR_LABEL in labels_of(node) for node in nodes.values()),
        "hub": _addresses_and_pin(hub),
        **({RESTORED: restored} if restored else {}),
    }


def describe_hub(host: Host) -> dict[str, Any]:
    return _addresses_and_pin(connect(host).get(_HUB) or {})


def _addresses_and_pin(hub: Mapping[str, Any]) -> dict[str, Any]:
    settings = hub_settings.decode(hub)
    return {key: settings[key] for key in ("addresses", "pin")} if settings else {}


def mark_restored(host: Host) -> None:
    mark = {_RESTORED_AT: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    with suppress(NotFound):
        connect(host).patch(_HUB, {"metadata": {"annotations": mark}})


def missed_restore(manifest: Manifest, cluster: Mapping[str, Any]) -> bool:
    """A restore turns etcd's revision back, and a kubelet that watches from the old one hears nothing more."""
    is_agent = manifest.settings("k3s").get("role", "agent") == "agent"
    return is_agent and cluster.get(RESTORED, "") not in ("", manifest.section("inputs").get(RESTORED))


def remote_kubeconfig(host: Host) -> str:
    url = _own_url(server_record(host))
    text, found = re.subn(r"(?m)^(\s*server:).*", lambda line: f"{line[1]} {url}", host.read(ADMIN_KUBECONFIG) or "")
    if not found:
        raise FleetError(f"{ADMIN_KUBECONFIG} is missing or damaged. Restart k3s, which writes it anew.")
    return f"{text}\n"


def _own_url(recorded: Mapping[str, Any]) -> str:
    """A further server has on record the one that it joined by, which may be down."""
    options, joined_by = recorded.get("options", {}), parse_address(recorded["url"])
    if not joined_by or options.get("first", True) or options["hub_address"]:
        return str(recorded["url"])
    return Address(chosen_ip(options["config"]) or own_address() or joined_by.host, joined_by.port).url


def server_record(host: Host) -> dict[str, Any]:
    recorded: dict[str, Any] = Manifest(host).settings("k3s")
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
    api, patch = connect(host), {"spec": {"template": {"spec": {"nodeSelector": {SERVER_LABEL: "true"}}}}}
    for name in wanted:
        api.patch(member(_DEPLOYMENTS, name), patch)


def _selectors(host: Host) -> dict[str, dict[str, str]]:
    found = connect(host).list(_DEPLOYMENTS)
    return {item["metadata"]["name"]: item["spec"]["template"]["spec"].get("nodeSelector", {}) for item in found}
