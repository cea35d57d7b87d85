"""Admission for holds. Without it, a kubelet may rewrite its Node's annotations and undo any cordon."""

from __future__ import annotations

from typing import Any

from .holds import CORDON, OWNER, PREFIX

NAME = "gpufleet-holds"
# Besides its kubelet's certificate, every k3s agent holds these two, and they are the same on all agents.
SHARED_USERS = ["system:k3s-controller", "system:kube-proxy"]
OWNER_KEY, CORDON_KEY = repr(PREFIX + OWNER), repr(PREFIX + CORDON)


def objects() -> list[dict[str, Any]]:
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": NAME}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        # A write to the status keeps the spec, but can change the metadata.
        "resources": ["nodes", "nodes/status"],
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "variables": [{"name": name, "expression": expression} for name, expression in _variables().items()],
        "validations": [
            {"expression": expression, "message": message, "reason": "Forbidden"} for expression, message in _rules()
        ],
    }
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [
        {**head, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def _variables() -> dict[str, str]:
    def keys(node: str) -> str:
        return f"{node}.metadata.?annotations.orValue({{}}).filter(key, key.startsWith({PREFIX!r}))"

    def foreign(cordoned: str, held: str) -> str:
        return f"variables.{cordoned} && (size(variables.{held}) == 0 || {CORDON_KEY} in variables.{held})"

    return {
        "held": keys("object"),
        "wasHeld": f"oldObject == null ? [] : {keys('oldObject')}",
        "touched": (
            "(variables.held + variables.wasHeld).filter(key, !(key in variables.held && key in variables.wasHeld)"
            " || object.metadata.annotations[key] != oldObject.metadata.annotations[key])"
        ),
        "cordoned": "object.?spec.?unschedulable.orValue(false)",
        "wasCordoned": "oldObject != null && oldObject.?spec.?unschedulable.orValue(false)",
        "foreign": foreign("cordoned", "held"),
        "wasForeign": foreign("wasCordoned", "wasHeld"),
        # Such a write always passes, so that kubelet can report whatever state its Node is in.
        "untouched": "size(variables.touched) == 0 && variables.cordoned == variables.wasCordoned",
        "kubelet": "'system:nodes' in request.userInfo.groups",
        "shared": f"request.userInfo.username in {SHARED_USERS!r}",
    }


def _rules() -> list[tuple[str, str]]:
    by_kubelet = "variables.untouched || !variables.kubelet"
    return [
        (
            "variables.untouched || !variables.shared",
            "a credential that all nodes share may not change holds or cordons",
        ),
        (
            f"{by_kubelet} || variables.touched.all(key, key in [{OWNER_KEY}, {CORDON_KEY}])",
            "a node may change only its owner's hold",
        ),
        (
            f"{by_kubelet} || (variables.foreign == variables.wasForeign && variables.held != [{CORDON_KEY}])",
            "a node may neither set nor lift a plain cordon: use `gpufleet node pause` and `gpufleet node resume`",
        ),
        (
            "variables.untouched || variables.cordoned || size(variables.held) == 0",
            "a node stays cordoned while holds stand: see `gpufleet node status` and `gpufleet node resume`",
        ),
        (
            # The garbage collector would delete a Node whose owner is gone, and the new one would have no holds.
            "!(variables.kubelet || variables.shared) || object.metadata.?ownerReferences.orValue([])"
            " == (oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]))",
            "a node may not set owner references on a Node",
        ),
    ]
