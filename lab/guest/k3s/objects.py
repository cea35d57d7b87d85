"""Short ways to write the objects of kube-system that the packaged components are made of."""

from collections.abc import Mapping

from . import paths
from .kube import Object

NAMESPACE = "kube-system"
LINUX = {"kubernetes.io/os": "linux"}
TOLERATIONS = [
    {"key": "CriticalAddonsOnly", "operator": "Exists"},
    {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
]
_RBAC = "rbac.authorization.k8s.io"


def namespaced(api_version: str, kind: str, name: str, labels: Mapping[str, str] | None = None) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE, **({"labels": dict(labels)} if labels else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def account(name: str) -> Object:
    return namespaced("v1", "ServiceAccount", name)


def rule(group: str, resources: str, verbs: str = "get list watch") -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def role(name: str, *rules: Object, labels: Mapping[str, str] | None = None) -> Object:
    metadata = {"name": name, **({"labels": dict(labels)} if labels else {})}
    return {"apiVersion": f"{_RBAC}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": list(rules)}


def binding(name: str, role_name: str, kind: str, subject: str) -> Object:
    """Gives a ClusterRole to a User, a Group or a ServiceAccount."""
    home = {"namespace": NAMESPACE} if kind == "ServiceAccount" else {"apiGroup": _RBAC}
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role_name},
        "subjects": [{"kind": kind, "name": subject, **home}],
    }


def delegation(delegator: str, reader: str, kind: str, subject: str) -> list[Object]:
    """The two bindings of a server that has the API server check its callers."""
    local = binding(reader, "extension-apiserver-authentication-reader", kind, subject)
    local["roleRef"]["kind"] = "Role"
    return [
        binding(delegator, "system:auth-delegator", kind, subject),
        local | namespaced(f"{_RBAC}/v1", "RoleBinding", reader),
    ]


def container(name: str, **more: object) -> Object:
    """It sleeps, unless it is given a command or another image."""
    return {"name": name, "image": paths.LAB_IMAGE, "imagePullPolicy": "IfNotPresent", **more}


def addon_pod(account_name: str, critical_to: str, *containers: Object, **more: object) -> Object:
    return {
        "serviceAccountName": account_name,
        "priorityClassName": f"system-{critical_to}-critical",
        "tolerations": [dict(each) for each in TOLERATIONS],
        "containers": list(containers),
        **more,
    }


def deployment(name: str, selector: Mapping[str, str], pod: Object, labels: Mapping[str, str] | None = None) -> Object:
    """One replica and no disruption budget, as all of k3s' have."""
    spec = {
        "revisionHistoryLimit": 0,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
        **pods_of(selector, pod),
    }
    return namespaced("apps/v1", "Deployment", name, {**selector, **(labels or {})}) | {"spec": spec}


def pods_of(selector: Mapping[str, str], pod: Object) -> Object:
    template = {"metadata": {"labels": dict(selector)}, "spec": pod}
    return {"selector": {"matchLabels": dict(selector)}, "template": template}


def service(name: str, selector: Mapping[str, str], spec: Object) -> Object:
    return namespaced("v1", "Service", name, selector) | {"spec": {"selector": dict(selector), **spec}}
