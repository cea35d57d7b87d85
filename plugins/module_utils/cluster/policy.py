"""Shorthands for the cluster objects that the areas contribute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..kube.client import KubeClient
from ..kube.paths import collection
from ..nodes.names import GROUP, HUB_USER, NAMESPACE, SHARED_USERS, VERSION

Object = dict[str, Any]
RBAC = "rbac.authorization.k8s.io"
ALL_NODES = {"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"}
_ADMISSION_GROUP = "admissionregistration.k8s.io"
_ADMISSION = f"{_ADMISSION_GROUP}/v1"
BY_HUB = {"matchConditions": [{"name": "the-hub", "expression": f"request.userInfo.username == {HUB_USER!r}"}]}
# For a policy that forces a Node's labels. The hub may change none, so one forced into its write would get it refused.
NOT_BY_HUB = {"matchConditions": [{"name": "not-the-hub", "expression": f"request.userInfo.username != {HUB_USER!r}"}]}
_NOT_SHARED = {"name": "not-shared", "expression": f"!(request.userInfo.username in {SHARED_USERS!r})"}


def mutating_policies(version: str, kind: str = "MutatingAdmissionPolicy") -> str:
    return collection(f"{_ADMISSION_GROUP}/{version}", kind)


def served_version(api: KubeClient) -> str | None:
    """Of mutating policies. Kubernetes 1.36 has v1; 1.34 and 1.35 have v1beta1, behind a feature gate."""
    return next((version for version in ("v1", "v1beta1") if api.get(mutating_policies(version))), None)


def covers(found: Any, wanted: Any) -> bool:
    """Whether all that is wanted is there. The API server adds defaults, and leaves out what is empty."""
    if isinstance(wanted, dict):
        return isinstance(found or {}, dict) and all(covers((found or {}).get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        return len(found or []) == len(wanted) and all(map(covers, found or [], wanted))
    return bool(found == wanted or (found is None and wanted == ""))


def rule(group: str, resources: Sequence[str], verbs: Sequence[str], names: Sequence[str] = ()) -> Object:
    """An RBAC rule."""
    named = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs), **named}


def role(name: str, rules: list[Object], namespace: str | None = None) -> Object:
    """Without a namespace, a ClusterRole."""
    kind, metadata = ("Role", {"name": name, "namespace": namespace}) if namespace else ("ClusterRole", {"name": name})
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules}


def role_binding(granted: Object, subject: Object, namespace: str | None = None) -> Object:
    """Without a namespace, a ClusterRoleBinding."""
    name = granted["metadata"]["name"]
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        "roleRef": {"apiGroup": RBAC, "kind": granted["kind"], "name": name},
        "subjects": [subject],
    }


def grant(name: str, rules: list[Object], subject: Object, namespace: str | None = None) -> list[Object]:
    """A role and its binding."""
    granted = role(name, rules, namespace)
    return [granted, role_binding(granted, subject, namespace)]


def service_account(name: str, secret: str, **metadata: Any) -> list[Object]:
    """One in gpufleet's namespace, and the Secret in which Kubernetes puts its token."""
    own = {"name": name, "namespace": NAMESPACE, **metadata}
    marked = {**own, "name": secret, "annotations": {"kubernetes.io/service-account.name": name}}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": own, "automountServiceAccountToken": False},
        {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": marked},
    ]


def crd(kind: str, scope: str, schema: Object, columns: list[Object], **more: Any) -> Object:
    """The definition of one of gpufleet's kinds. `more` are further fields of its version."""
    plural, served = f"{kind.lower()}s", {"name": VERSION, "served": True, "storage": True}
    version = {**served, "schema": {"openAPIV3Schema": schema}, "additionalPrinterColumns": columns, **more}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    }


def admission_policy(
    name: str,
    resources: Sequence[str],
    operations: Sequence[str],
    spec: Object,
    binding: Object | None = None,
    group: str = "",
) -> list[Object]:
    """A ValidatingAdmissionPolicy that denies, and its binding."""
    matched = {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "resources": list(resources),
        "operations": list(operations),
    }
    return [
        {
            "apiVersion": _ADMISSION,
            "kind": "ValidatingAdmissionPolicy",
            "metadata": {"name": name},
            "spec": {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [matched]}, **spec},
        },
        {
            "apiVersion": _ADMISSION,
            "kind": "ValidatingAdmissionPolicyBinding",
            "metadata": {"name": name},
            "spec": {"policyName": name, "validationActions": ["Deny"], **(binding or {})},
        },
    ]


def mutating_policy(
    version: str, name: str, matched: Object, spec: Object, patches: list[str], binding: Object
) -> list[Object]:
    """A MutatingAdmissionPolicy and its binding. It is for the core group, unless `matched` names another."""
    if "nodes/status" in matched["resources"]:
        # The agents' shared credential may change next to nothing, and k3s exits if its write is refused.
        spec = {**spec, "matchConditions": [_NOT_SHARED, *spec.get("matchConditions", [])]}
    head = {"apiVersion": f"{_ADMISSION_GROUP}/{version}", "metadata": {"name": name}}
    policy = {
        "failurePolicy": "Fail",
        "reinvocationPolicy": "Never",
        "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], **matched}]},
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}} for patch in patches],
        **spec,
    }
    return [
        {**head, "kind": "MutatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": name, **binding}},
    ]


def forbid_unless(expression: str, message: str) -> Object:
    """A validation."""
    return {"expression": expression, "message": message, "reason": "Forbidden"}


def add(path: str, value: str) -> str:
    """One step of a mutation. Both arguments are expressions."""
    return f"JSONPatch{{op: 'add', path: {path}, value: {value}}}"
