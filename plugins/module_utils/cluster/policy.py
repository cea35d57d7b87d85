"""Shorthands for the cluster objects that the areas contribute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

Object = dict[str, Any]
_ADMISSION = "admissionregistration.k8s.io/v1"


def rule(group: str, resources: Sequence[str], verbs: Sequence[str], names: Sequence[str] = ()) -> Object:
    """An RBAC rule."""
    named = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs), **named}


def admission_policy(
    name: str, resources: Sequence[str], operations: Sequence[str], spec: Object, binding: Object | None = None
) -> list[Object]:
    """A ValidatingAdmissionPolicy that denies, for resources of the core group, and its binding."""
    matched = {"apiGroups": [""], "apiVersions": ["v1"], "resources": list(resources), "operations": list(operations)}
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
