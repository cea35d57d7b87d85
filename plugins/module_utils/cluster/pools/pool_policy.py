"""Admission for pools: one quota for claimants and others, none for types that are not listed, no way round a pause."""

from ...nodes.kubevirt_names import LONGEST_GUEST_GRACE, LONGEST_POD_GRACE
from ...nodes.resources import RESERVED_PREFIX, VM_PREFIX, WHOLE
from ..cel import (
    AGAIN_IF_CHANGED,
    CONTAINERS,
    GROUPS,
    amounts,
    asked,
    asks,
    check,
    container_patches,
    first_asked,
    is_gpu,
    is_whole,
    listed,
)
from ..policy import Object, add, admission_policy, mutating_policy
from .pool import ACCOUNTING, IN_POOLS, QUOTA, REQUESTS

PODS = "gpufleet-pool-pods"
# More than any node's cards or slices, so that it never limits scheduling.
PLENTY = "1M"
# Kubernetes keeps the priorities above this for its own classes, and KubeVirt's class has this one.
_CRITICAL = 1_000_000_000
# The others are mounted by the machine, from wherever the pod says.
_VOLUMES = [
    "configMap",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
]


def accounting(version: str) -> list[Object]:
    def source(_group: str, held: str) -> str:
        return f"{held}.filter(name, {is_whole('name')} && dyn({held}[name]) != '0')"

    patches = container_patches("copy", source, repr(ACCOUNTING))
    spec = {**AGAIN_IF_CHANGED, "matchConditions": [{"name": "whole", "expression": asks(is_whole("name"))}]}
    matched = {"resources": ["pods"], "operations": ["CREATE"]}
    return [*mutating_policy(version, PODS, matched, spec, patches, IN_POOLS), *_advertising(version)]


def no_raw_sockets(version: str) -> list[Object]:
    """With NET_RAW a pod can forge another's address, and so pass its network policy. `baseline` forbids adding it.

    At an update too, since `kubectl apply` replaces the whole list.
    """

    def dropped(container: str) -> str:
        return f"{container}.?securityContext.?capabilities.?drop.orValue([])"

    steps = []
    for group in GROUPS:
        needed = (
            f"!{dropped('each')}.exists(name, name in ['ALL', 'NET_RAW'])"
            f" && (oldObject == null || 'NET_RAW' in {dropped(f'oldObject.spec.{group}[index]')})"
        )
        for test, path, value in (
            ("!has(each.securityContext)", "", "{}"),
            ("!each.?securityContext.?capabilities.hasValue()", "/capabilities", "{}"),
            ("true", "/capabilities/drop", f"{dropped('each')} + ['NET_RAW']"),
        ):
            step = add(f"'/spec/{group}/' + string(index) + '/securityContext{path}'", value)
            steps.append(f"{listed(group)}.transformList(index, each, {needed} && {test}, {step})")
    matched = {"resources": ["pods"], "operations": ["CREATE", "UPDATE"]}
    return mutating_policy(version, "gpufleet-pool-sockets", matched, AGAIN_IF_CHANGED, [" + ".join(steps)], IN_POOLS)


def _advertising(version: str) -> list[Object]:
    """The API server itself does it, so it holds under any device plugin, and when a new kubelet zeroes the count."""
    sides = ("capacity", "allocatable")
    held = [f"object.?status.?{side}.orValue({{}})" for side in sides]
    lacking = " || ".join(f"dyn({each}[?'{ACCOUNTING}'].orValue('')) != '{PLENTY}'" for each in held)
    needed = f"{held[0]}.exists(name, {is_whole('name')} || name.startsWith('{VM_PREFIX}')) && ({lacking})"
    paths = {side: f"/status/{side}/{ACCOUNTING.replace('/', '~1')}" for side in sides}
    patches = [f"has(object.status.{side}) ? [{add(repr(paths[side]), repr(PLENTY))}] : []" for side in sides]
    matched = {"resources": ["nodes", "nodes/status"], "operations": ["CREATE", "UPDATE"]}
    spec = {"matchConditions": [{"name": "lacking", "expression": needed}]}
    return mutating_policy(version, "gpufleet-pool-nodes", matched, spec, patches, {})


def _quota() -> list[Object]:
    """It goes by the quota's status, which is what Kubernetes enforces, and which is empty for a moment at first."""
    requests = amounts("each")
    # A VM's cards count as whole ones where it asks for that, as those of `gpufleet vm` do.
    as_whole = f"(name.startsWith('{VM_PREFIX}') && '{ACCOUNTING}' in {requests})"
    counted_as = f"(name.startsWith('{RESERVED_PREFIX}') || {as_whole} ? '{WHOLE}' : name)"
    unlisted = f"{is_gpu('name')} && !(('{REQUESTS}' + {counted_as}) in params.?status.?hard.orValue({{}}))"
    whole = asked("each", f"({is_whole('name')} || {as_whole})")
    accounted = (
        f"{CONTAINERS}.all(each, size({whole}) <= 1 && {whole}.all(kind,"
        f" '{ACCOUNTING}' in {requests} && {requests}['{ACCOUNTING}'] == {requests}[kind]))"
    )
    # In a pool without whole cards no quota limits it, and one pod could take all that a node has.
    no_more = f"{CONTAINERS}.all(each, size({whole}) > 0 || size({asked('each', f'name == {ACCOUNTING!r}')}) == 0)"
    spec = {
        "paramKind": {"apiVersion": "v1", "kind": "ResourceQuota"},
        "validations": [
            check(
                f"!{asks(unlisted)}",
                f"'The pool ' + request.namespace + ' has no quota for ' + {first_asked(unlisted)}"
                " + '. An admin gives it one with `gpufleet pool set`.'",
            ),
            check(accounted, "'In a pool, a container asks for ordinary cards or those of one reservation, not both.'"),
            check(no_more, repr(f"In a pool, only a container with whole cards may ask for {ACCOUNTING}.")),
        ],
    }
    binding = {"paramRef": {"name": QUOTA, "parameterNotFoundAction": "Deny"}, **IN_POOLS}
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
    return admission_policy("gpufleet-pool-placement", ["pods"], ["CREATE", "UPDATE"], _forbidding(rules), IN_POOLS)


def _reach() -> list[Object]:
    """What a pod could have its node or the scheduler do, and none of which can be changed later."""
    probes = [f"each.?{kind}Probe" for kind in ("liveness", "readiness", "startup")]
    hooks = [f"each.?lifecycle.?{moment}" for moment in ("postStart", "preStop")]
    hosts = [f"{action}.?{way}.?host.orValue('')" for action in (*probes, *hooks) for way in ("httpGet", "tcpSocket")]
    repelling = "object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([])"
    rules = {
        f"object.spec.?volumes.orValue([]).all(volume, dyn(volume).all(key, key in {['name', *_VOLUMES]}))": (
            "have a volume that its node would mount from a server, such as nfs or iscsi."
            " Use a volume claim, for which an admin can make a PersistentVolume"
        ),
        f"{CONTAINERS}.all(each, {' + '.join(hosts)} == '')": (
            "name a host in a probe or a lifecycle hook, which its node would dial. Leave host out"
        ),
        f"{repelling}.all(term, !has(term.namespaceSelector)"
        " && term.?namespaces.orValue([]).all(name, name == request.namespace))": (
            "require anti-affinity to other namespaces, which would keep their pods from idle cards"
        ),
    }
    return admission_policy("gpufleet-pool-reach", ["pods"], ["CREATE"], _forbidding(rules), IN_POOLS)


def _leaving() -> list[Object]:
    """A deletion may name a grace period of its own, and a pod that is terminating is not evicted again."""
    asked_for = "dyn(request.options).?gracePeriodSeconds.orValue(0)"
    earlier = "oldObject.spec.?terminationGracePeriodSeconds.orValue(0)"
    rules = {
        f"request.operation == 'CREATE' ? object.spec.?terminationGracePeriodSeconds.orValue(0) <= {LONGEST_POD_GRACE}"
        f" : {asked_for} <= {LONGEST_POD_GRACE} || {asked_for} <= {earlier}": (
            f"have a grace period above {LONGEST_POD_GRACE} seconds, which would outlast a pause"
        )
    }
    return admission_policy("gpufleet-pool-leaving", ["pods"], ["CREATE", "DELETE"], _forbidding(rules), IN_POOLS)


def _vms() -> list[Object]:
    """A VM from before the rule can still be stopped and changed."""

    def kept(field: str, default: str, test: str) -> str:
        new, old = (
            f"(request.kind.kind == 'VirtualMachine' ? dyn({vm}).?spec.?template.?spec : dyn({vm}).?spec)"
            f".?{field}.orValue({default})"
            for vm in ("object", "oldObject")
        )
        return f"{new} {test} || (oldObject != null && {new} == {old})"

    rules = {
        kept("evictionStrategy", "'None'", "== 'None'"): (
            "refuse its eviction, which would outlast a pause. Set evictionStrategy: None"
        ),
        kept("terminationGracePeriodSeconds", "0", f"<= {LONGEST_GUEST_GRACE}"): (
            f"have a grace period above {LONGEST_GUEST_GRACE} seconds, which would outlast a pause"
        ),
    }
    kinds, spec = ["virtualmachines", "virtualmachineinstances"], _forbidding(rules, "VM")
    return admission_policy("gpufleet-pool-vms", kinds, ["CREATE", "UPDATE"], spec, IN_POOLS, "kubevirt.io")


def _forbidding(rules: dict[str, str], what: str = "pod") -> Object:
    return {"validations": [check(rule, repr(f"A {what} in a pool may not {text}.")) for rule, text in rules.items()]}


def _services() -> list[Object]:
    message = "A Service in a pool may not have externalIPs, which would take others' traffic."
    spec = {"validations": [check("size(object.spec.?externalIPs.orValue([])) == 0", repr(message))]}
    return admission_policy("gpufleet-pool-services", ["services"], ["CREATE", "UPDATE"], spec, IN_POOLS)


OBJECTS = [*_quota(), *_placement(), *_reach(), *_leaving(), *_vms(), *_services()]
