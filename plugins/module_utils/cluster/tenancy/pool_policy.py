"""Admission for pools: one quota for claimants and others, none for types that are not listed, no way round a pause."""

from __future__ import annotations

from ..policy import Object, add, admission_policy, mutating_policy
from ..resources import RESERVED_PREFIX, WHOLE
from .expressions import (
    AGAIN_IF_CHANGED,
    CONTAINERS,
    amounts,
    asked,
    asks,
    check,
    container_patches,
    first_asked,
    is_gpu,
    is_whole,
)
from .pool import ACCOUNTING, LABEL, QUOTA, REQUESTS

PODS = "gpufleet-pool-pods"
# More than any node's cards or slices, so that it never limits scheduling.
PLENTY = "1M"
# Kubernetes keeps the priorities above this for its own classes, and KubeVirt's class has this one.
_CRITICAL = 1_000_000_000
_IN_POOLS = {"matchResources": {"namespaceSelector": {"matchExpressions": [{"key": LABEL, "operator": "Exists"}]}}}


def accounting(version: str) -> list[Object]:
    def source(_group: str, held: str) -> str:
        return f"{held}.filter(name, {is_whole('name')} && dyn({held}[name]) != '0')"

    patches = container_patches("copy", source, repr(ACCOUNTING))
    spec = {**AGAIN_IF_CHANGED, "matchConditions": [{"name": "whole", "expression": asks(is_whole("name"))}]}
    matched = {"resources": ["pods"], "operations": ["CREATE"]}
    return [*mutating_policy(version, PODS, matched, spec, patches, _IN_POOLS), *_advertising(version)]


def _advertising(version: str) -> list[Object]:
    """The API server itself does it, so it holds under any device plugin, and when a new kubelet zeroes the count."""
    sides = ("capacity", "allocatable")
    held = [f"object.?status.?{side}.orValue({{}})" for side in sides]
    lacking = " || ".join(f"dyn({each}[?'{ACCOUNTING}'].orValue('')) != '{PLENTY}'" for each in held)
    needed = f"{held[0]}.exists(name, {is_whole('name')}) && ({lacking})"
    paths = {side: f"/status/{side}/{ACCOUNTING.replace('/', '~1')}" for side in sides}
    patches = [f"has(object.status.{side}) ? [{add(repr(paths[side]), repr(PLENTY))}] : []" for side in sides]
    matched = {"resources": ["nodes", "nodes/status"], "operations": ["CREATE", "UPDATE"]}
    spec = {"matchConditions": [{"name": "lacking", "expression": needed}]}
    return mutating_policy(version, "gpufleet-pool-nodes", matched, spec, patches, {})


def _quota() -> list[Object]:
    """It goes by the quota's status, which is what Kubernetes enforces, and which is empty for a moment at first."""
    counted_as = f"(name.startsWith('{RESERVED_PREFIX}') ? '{WHOLE}' : name)"
    unlisted = f"{is_gpu('name')} && !(('{REQUESTS}' + {counted_as}) in params.?status.?hard.orValue({{}}))"
    whole, requests = asked("each", is_whole("name")), amounts("each")
    accounted = (
        f"{CONTAINERS}.all(each, size({whole}) <= 1 && {whole}.all(kind,"
        f" '{ACCOUNTING}' in {requests} && {requests}['{ACCOUNTING}'] == {requests}[kind]))"
    )
    spec = {
        "paramKind": {"apiVersion": "v1", "kind": "ResourceQuota"},
        "validations": [
            check(
                f"!{asks(unlisted)}",
                f"'The pool ' + request.namespace + ' has no quota for ' + {first_asked(unlisted)}"
                " + '. An admin gives it one with `gpufleet pool set`.'",
            ),
            check(accounted, "'In a pool, a container asks for ordinary cards or those of one reservation, not both.'"),
        ],
    }
    binding = {"paramRef": {"name": QUOTA, "parameterNotFoundAction": "Deny"}, **_IN_POOLS}
    return admission_policy("gpufleet-pool-quota", ["pods"], ["CREATE"], spec, binding)


def _placement() -> list[Object]:
    """At an update too, since a waiting pod may be given more tolerations."""

    def tolerates_cordon(pod: str) -> str:
        return (
            f"{pod}.spec.?tolerations.orValue([]).exists(each, each.?effect.orValue('') in ['', 'NoSchedule']"
            " && each.?key.orValue('') in ['', 'node.kubernetes.io/unschedulable'])"
        )

    def of_daemon_set(pod: str) -> str:
        return f"{pod}.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"

    rules = {
        "oldObject != null || object.spec.?nodeName.orValue('') == ''": (
            "set nodeName, which would get round a pause. Use a nodeSelector on kubernetes.io/hostname"
        ),
        f"!{tolerates_cordon('object')} || (oldObject != null && {tolerates_cordon('oldObject')})": (
            "tolerate a cordon, which would get round a pause. Name the key of each taint that it tolerates"
        ),
        f"!{of_daemon_set('object')} || (oldObject != null && {of_daemon_set('oldObject')})": (
            "belong to a DaemonSet, which a pause would leave running"
        ),
        f"oldObject != null || object.spec.?priority.orValue(0) < {_CRITICAL}": (
            "have the priority of system software, which would push others out"
        ),
    }
    spec = {"validations": [check(rule, repr(f"A pod in a pool may not {text}.")) for rule, text in rules.items()]}
    return admission_policy("gpufleet-pool-placement", ["pods"], ["CREATE", "UPDATE"], spec, _IN_POOLS)


def _services() -> list[Object]:
    message = "A Service in a pool may not have externalIPs, which would take others' traffic."
    spec = {"validations": [check("size(object.spec.?externalIPs.orValue([])) == 0", repr(message))]}
    return admission_policy("gpufleet-pool-services", ["services"], ["CREATE", "UPDATE"], spec, _IN_POOLS)


OBJECTS = [*_quota(), *_placement(), *_services()]
