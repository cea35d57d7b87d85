"""k3s' packaged components, with their real accounts, rights and placement. Needs no host.

CoreDNS is real, and the volume provisioner is a stand-in that works. The other pods only sleep.
"""

from pathlib import Path

from . import coredns, local_path, objects, paths
from .kube import Object
from .objects import account, addon_pod, binding, container, role, rule

_RUNTIME_CLASSES = (
    *("nvidia", "nvidia-experimental", "crun"),
    *("lunatic", "slight", "spin", "wws", "wasmedge", "wasmer", "wasmtime"),
)


def manifests(
    cluster_dns: str, domain: str = "cluster.local", storage: Path = paths.DATA / "storage"
) -> dict[str, list[Object]]:
    """Objects by their file under DATA/server/manifests."""
    return {
        "ccm.yaml": _cloud_controller_rights(),
        "rolebindings.yaml": _agent_rights(),
        "runtimes.yaml": [
            {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name}
            for name in _RUNTIME_CLASSES
        ],
        "coredns.yaml": coredns.manifest(cluster_dns, domain),
        "local-storage.yaml": local_path.manifest(storage),
        "metrics-server/metrics-server-deployment.yaml": _metrics_server(),
        "traefik.yaml": [*_helm_install("traefik-crd"), *_helm_install("traefik"), *_traefik()],
        # In k3s a controller makes this for Traefik's Service. By this name, it goes when either is disabled.
        "traefik/servicelb.yaml": _service_balancer(),
    }


def _agent_rights() -> list[Object]:
    """Every agent holds a certificate of system:k3s-controller, and it names no node."""
    name = "system:k3s-controller"
    return [
        binding("kube-apiserver-kubelet-admin", "system:kubelet-api-admin", "User", "kube-apiserver"),
        role(
            name,
            rule("", "nodes endpoints pods"),
            rule("", "nodes/status", "patch"),
            rule("", "namespaces", "list watch"),
            rule("networking.k8s.io", "networkpolicies clustercidrs", "list watch"),
            rule("discovery.k8s.io", "endpointslices"),
        ),
        binding(name, name, "User", name),
        role("clustercidrs-node", rule("networking.k8s.io", "clustercidrs", "list watch")),
        binding("clustercidrs-node", "clustercidrs-node", "Group", "system:nodes"),
    ]


def _cloud_controller_rights() -> list[Object]:
    name = "k3s-cloud-controller-manager"
    return [
        role(
            name,
            rule("", "nodes", "*"),
            rule("", "nodes/status services/status", "patch"),
            rule("", "pods"),
            rule("", "services", "get list watch patch update"),
            rule("", "events", "create patch update"),
            rule("", "namespaces serviceaccounts", "create get"),
            rule("apps", "daemonsets", "*"),
            rule("coordination.k8s.io", "leases", "create get update"),
            rule("discovery.k8s.io", "endpointslices"),
        ),
        binding(name, name, "User", name),
        *objects.delegation(f"{name}-auth-delegator", f"{name}-authentication-reader", "User", name),
    ]


def _metrics_server() -> list[Object]:
    """Without its APIService: one that nothing answers would keep namespaces from being deleted."""
    name, labels = "metrics-server", {"k8s-app": "metrics-server"}
    shared = {f"rbac.authorization.k8s.io/aggregate-to-{each}": "true" for each in ("view", "edit", "admin")}
    server = container(
        name,
        ports=[{"name": "https", "containerPort": 10250}],
        resources={"requests": {"cpu": "100m", "memory": "70Mi"}},
        securityContext={"runAsNonRoot": True, "runAsUser": 1000, "allowPrivilegeEscalation": False},
    )
    return [
        account(name),
        role("system:aggregated-metrics-reader", rule("metrics.k8s.io", "pods nodes"), labels=shared),
        role(f"system:{name}", rule("", "nodes/metrics", "get"), rule("", "pods nodes")),
        binding(f"system:{name}", f"system:{name}", "ServiceAccount", name),
        *objects.delegation(f"{name}:system:auth-delegator", f"{name}-auth-reader", "ServiceAccount", name),
        objects.deployment(name, labels, addon_pod(name, "node", server, nodeSelector=dict(objects.LINUX))),
        objects.service(name, labels, {"ports": [{"name": "https", "port": 443, "targetPort": "https"}]}),
    ]


def _helm_install(chart: str) -> list[Object]:
    """What k3s makes of a HelmChart: a Job that may run on any node, as a cluster admin."""
    name, labels = f"helm-{chart}", {"helmcharts.helm.cattle.io/chart": chart}
    pod = {
        "serviceAccountName": name,
        "restartPolicy": "OnFailure",
        "nodeSelector": dict(objects.LINUX),
        "containers": [container("helm", command=["true"])],
    }
    job = objects.namespaced("batch/v1", "Job", f"helm-install-{chart}", labels)
    return [
        account(name),
        binding(f"helm-{objects.NAMESPACE}-{chart}", "cluster-admin", "ServiceAccount", name),
        job | {"spec": {"template": {"metadata": {"labels": labels}, "spec": pod}}},
    ]


def _traefik() -> list[Object]:
    """What its chart would install. Of the rights, those to Traefik's own kinds are left out."""
    name, release = "traefik", f"traefik-{objects.NAMESPACE}"
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": release}
    ports = [{"name": "web", "port": 80}, {"name": "websecure", "port": 443}]
    return [
        account(name),
        role(
            release,
            rule("", "configmaps nodes secrets services"),
            rule("", "namespaces", "list watch"),
            rule("", "pods", "get"),
            rule("discovery.k8s.io", "endpointslices", "list watch"),
            rule("networking.k8s.io", "ingressclasses ingresses"),
            rule("networking.k8s.io", "ingresses/status", "update"),
        ),
        binding(release, release, "ServiceAccount", name),
        objects.deployment(name, labels, addon_pod(name, "cluster", container(name))),
        objects.service(name, labels, {"type": "LoadBalancer", "ports": ports}),
    ]


def _service_balancer() -> list[Object]:
    name = "svclb-traefik"
    forwarders = [
        container(
            f"lb-tcp-{port}",
            ports=[{"containerPort": port, "hostPort": port}],
            securityContext={"capabilities": {"add": ["NET_ADMIN"]}},
        )
        for port in (80, 443)
    ]
    pod = addon_pod("svclb", "node", *forwarders, automountServiceAccountToken=False)
    spec = objects.pods_of({"app": name}, pod)
    return [account("svclb"), objects.namespaced("apps/v1", "DaemonSet", name) | {"spec": spec}]
