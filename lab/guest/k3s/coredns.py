"""Real CoreDNS, set up as k3s sets it up, and the controller that keeps its file of the nodes' names."""

from collections.abc import Mapping

from . import kube, log, objects, paths
from .kube import Object
from .objects import rule

SETTINGS = f"/api/v1/namespaces/{objects.NAMESPACE}/configmaps/coredns"

_FOLDER = "/etc/coredns"


def manifest(address: str, domain: str) -> list[Object]:
    name, labels = "coredns", {"k8s-app": "kube-dns"}
    ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")]
    server = objects.container(
        name,
        image=paths.COREDNS_IMAGE,
        args=["-conf", f"{_FOLDER}/Corefile"],
        ports=[{"name": each, "containerPort": port, "protocol": protocol} for each, port, protocol in ports],
        resources={"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "170Mi"}},
        securityContext={
            "allowPrivilegeEscalation": False,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["all"]},
            "readOnlyRootFilesystem": True,
        },
        # k3s allows a probe one second, which a busy machine under the lab cannot promise.
        livenessProbe={"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60, "timeoutSeconds": 10},
        readinessProbe={"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2, "timeoutSeconds": 10},
        volumeMounts=[
            {"name": "config-volume", "mountPath": _FOLDER, "readOnly": True},
            {"name": "custom-config-volume", "mountPath": f"{_FOLDER}/custom", "readOnly": True},
        ],
    )
    files = [{"key": key, "path": key} for key in ("Corefile", "NodeHosts")]
    spread = {"kubernetes.io/hostname": "DoNotSchedule", "topology.kubernetes.io/zone": "ScheduleAnyway"}
    pod = objects.addon_pod(
        name,
        "cluster",
        server,
        dnsPolicy="Default",
        nodeSelector=dict(objects.LINUX),
        topologySpreadConstraints=[
            {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": then, "labelSelector": {"matchLabels": {**labels}}}
            for key, then in spread.items()
        ],
        volumes=[
            {"name": "config-volume", "configMap": {"name": name, "items": files}},
            {"name": "custom-config-volume", "configMap": {"name": "coredns-custom", "optional": True}},
        ],
    )
    served = [{"name": each, "port": port, "protocol": protocol} for each, port, protocol in ports]
    return [
        objects.account(name),
        objects.role(
            f"system:{name}",
            rule("", "endpoints services pods namespaces", "list watch"),
            rule("discovery.k8s.io", "endpointslices", "list watch"),
        ),
        objects.binding(f"system:{name}", f"system:{name}", "ServiceAccount", name),
        objects.namespaced("v1", "ConfigMap", name) | {"data": {"Corefile": _corefile(domain)}},
        objects.deployment(name, labels, pod, {"kubernetes.io/name": "CoreDNS"}),
        objects.service("kube-dns", labels, {"clusterIP": address, "ports": served}),
    ]


def _corefile(domain: str) -> str:
    """k3s' plugins but for `forward` and its guard `loop`, so that no question leaves the cluster."""
    reverse = "in-addr.arpa ip6.arpa"
    plugins = [
        *("errors", "health", "ready", "prometheus :9153", "cache 30", "reload", "loadbalance"),
        *(f"kubernetes {domain} {reverse} {{", "  pods insecure", f"  fallthrough {reverse}", "}"),
        *(f"hosts {_FOLDER}/NodeHosts {{", "  ttl 60", "  reload 15s", "  fallthrough", "}"),
        f"import {_FOLDER}/custom/*.override",
    ]
    return "\n".join([".:53 {", *(f"  {line}" for line in plugins), "}", f"import {_FOLDER}/custom/*.server", ""])


def keep_hosts(api: kube.Client) -> None:
    known: dict[str, Object] = {}
    for nodes in api.snapshots(kube.NODES):
        try:
            if not (settings := api.find(SETTINGS)):
                continue
            text = settings.get("data", {}).get("NodeHosts", "")
            wanted = hosts(text, {**{name: {} for name in known}, **nodes})
            if wanted != text:
                version = {"resourceVersion": settings["metadata"]["resourceVersion"]}
                api.call("PATCH", SETTINGS, {"metadata": version, "data": {"NodeHosts": wanted}})
            known = nodes
        except kube.ApiError as error:
            log.warning(f"Failed to sync coredns NodeHosts: {error}")


def hosts(text: str, nodes: Mapping[str, Object]) -> str:
    """The file with these Nodes brought up to date. An empty one has been deleted.

    As in k3s, a Node's addresses go in unchecked, and a line that is no Node's stays.
    """
    rows = (line.partition("#")[0].split() for line in text.splitlines())
    table = {row[0]: " ".join(row[1:]) for row in rows if len(row) > 1}
    for name, node in nodes.items():
        stated = node.get("status", {}).get("addresses", [])
        by_family = {":" in each["address"]: each["address"] for each in stated if each["type"] == "InternalIP"}
        if node and not by_family:
            continue
        hostname = {each["type"]: each["address"] for each in stated}.get("Hostname", name)
        table = {address: names for address, names in table.items() if names.split()[0] != name}
        table |= dict.fromkeys(by_family.values(), name if hostname == name else f"{name} {hostname}")
    return "".join(f"{address} {names}\n" for address, names in sorted(table.items()))
