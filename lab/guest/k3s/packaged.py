"""k3s' packaged components. Their Deployments are placed as the real ones are, but only sleep."""

from collections.abc import Mapping

from . import paths
from .kube import Object

_RUNTIME_CLASSES = (
    *("nvidia", "nvidia-experimental", "crun"),
    *("lunatic", "slight", "spin", "wws", "wasmedge", "wasmer", "wasmtime"),
)


def manifests(cluster_dns: str) -> dict[str, list[Object]]:
    """Objects by their file under DATA/server/manifests."""
    dns = {"k8s-app": "kube-dns"}
    metrics = {"k8s-app": "metrics-server"}
    traefik = {"app.kubernetes.io/name": "traefik", "app.kubernetes.io/instance": "traefik-kube-system"}
    dns_ports = [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}]
    web_ports = [{"name": "web", "port": 80}, {"name": "websecure", "port": 443}]
    return {
        "rolebindings.yaml": _controller_rights(),
        "runtimes.yaml": [
            {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name}
            for name in _RUNTIME_CLASSES
        ],
        "coredns.yaml": [
            _deployment("coredns", dns, "cluster", {"kubernetes.io/os": "linux"}, {"kubernetes.io/name": "CoreDNS"}),
            _service("kube-dns", dns, {"clusterIP": cluster_dns, "ports": dns_ports}),
        ],
        "local-storage.yaml": [_deployment("local-path-provisioner", {"app": "local-path-provisioner"}, "node")],
        "metrics-server/metrics-server-deployment.yaml": [_deployment("metrics-server", metrics, "node")],
        "traefik.yaml": [
            _deployment("traefik", traefik, "cluster"),
            _service("traefik", traefik, {"type": "LoadBalancer", "ports": web_ports}),
        ],
    }


def _deployment(
    name: str,
    selector: Mapping[str, str],
    critical_to: str,
    node_selector: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Object:
    pod: Object = {
        "priorityClassName": f"system-{critical_to}-critical",
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
        ],
        "containers": [{"name": name, "image": paths.LAB_IMAGE, "imagePullPolicy": "IfNotPresent"}],
    }
    if node_selector:
        pod["nodeSelector"] = node_selector
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "kube-system", "labels": {**selector, **(labels or {})}},
        "spec": {
            "revisionHistoryLimit": 0,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            "selector": {"matchLabels": dict(selector)},
            "template": {"metadata": {"labels": dict(selector)}, "spec": pod},
        },
    }


def _service(name: str, selector: Mapping[str, str], spec: Object) -> Object:
    metadata = {"name": name, "namespace": "kube-system", "labels": dict(selector)}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": dict(selector), **spec}}


def _controller_rights() -> list[Object]:
    """What every agent may read through its k3s-controller certificate."""
    group, name = "rbac.authorization.k8s.io", "system:k3s-controller"
    readable = {
        "": ["nodes", "namespaces", "endpoints", "pods"],
        "discovery.k8s.io": ["endpointslices"],
        "networking.k8s.io": ["networkpolicies"],
    }
    rules = [
        {"apiGroups": [api], "resources": resources, "verbs": ["get", "list", "watch"]}
        for api, resources in readable.items()
    ]
    return [
        {"apiVersion": f"{group}/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules},
        {
            "apiVersion": f"{group}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
        },
    ]
