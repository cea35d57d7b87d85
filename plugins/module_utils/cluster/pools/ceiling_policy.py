"""Admission for a pool's ceilings: limits for containers that state none, and the size of its objects."""

from ...nodes.resources import RESERVED_PREFIX, WHOLE
from ..cel import AGAIN_IF_CHANGED, GROUPS, amounts, check, in_units, is_gpu, listed, pod_total, unit
from ..policy import Object, add, admission_policy, mutating_policy
from ..reservations.reservation import LABEL as CLAIM_LABEL
from . import ceilings, spare, units
from .pool import IN_POOLS
from .tenants import CLUSTER_ROLE

PODS = "gpufleet-pool-share"
_BY_QUOTA = {"paramKind": {"apiVersion": "v1", "kind": "ResourceQuota"}}
# A pool of an earlier release has no such quota until the site playbook or the worker gets to it.
_BINDING = {"paramRef": {"name": ceilings.QUOTA, "parameterNotFoundAction": "Allow"}, **IN_POOLS}
_RESOURCES = (ceilings.CPU, ceilings.MEMORY, ceilings.DISK)
_CONTROLLERS = ["system:nodes", "system:serviceaccounts:kube-system", "system:serviceaccounts:kubevirt"]


def defaults(version: str) -> list[Object]:
    """Not a LimitRange, which cannot tell a container with cards from one without. An admin's own comes first."""
    small = f"params.metadata.annotations[?'{units.ANNOTATION}'].orValue('').split(' ').filter(entry, entry != '')"
    variables = [*spare.VARIABLES, {"name": "units", "expression": _table(small)}]
    for resource in _RESOURCES:
        entries = f"params.metadata.annotations['{ceilings.parameter(resource)}'].split(' ')"
        variables += [
            {"name": _name("table", resource), "expression": _table(entries)},
            {"name": _name("pod", resource), "expression": pod_total(_for_cards(resource))},
        ]
    spec = {**AGAIN_IF_CHANGED, **_BY_QUOTA, "variables": variables}
    matched = {"resources": ["pods"], "operations": ["CREATE"]}
    return mutating_policy(version, PODS, matched, spec, [*map(_filling, GROUPS), *spare.CHARGES], _BINDING)


def _name(kind: str, resource: str) -> str:
    return f"{kind}_{resource.replace('-', '_')}"


def _table(entries: str) -> str:
    return f"{entries}.transformMapEntry(index, entry, {{entry.split('=')[0]: int(entry.split('=')[1])}})"


def _for_cards(resource: str) -> str:
    """The default limit that the cards of the container `each` come to."""
    kind = f"name.startsWith('{RESERVED_PREFIX}') ? '{WHOLE}' : name"
    per_card = f"variables.{_name('table', resource)}[?({kind})].orValue(0)"
    asked = f"{spare.number('each', 'name')} * {units.PARTS}"
    # Policies run in no fixed order, so a claimant's request may not have its new name yet.
    claims = f"name.startsWith('{RESERVED_PREFIX}') || '{CLAIM_LABEL}' in object.metadata.?labels.orValue({{}})"
    parts = f"({claims} ? {asked} : ({asked} + small - 1) / small)"
    small = f"int(variables.units[?({kind})].orValue(0))"
    pieces = f"[{small}].map(small, small > 0 ? {parts} : {spare.cards_in('each', 'name')})[0]"
    return f"([0] + {amounts('each')}.map(name, {is_gpu('name')}, {pieces} * {per_card})).sum()"


def _filling(group: str) -> str:
    """In one mutation, since the API server copies a limit to a missing request after each."""

    def where(test: str, path: str, value: str) -> str:
        step = add(f"'/spec/{group}/' + string(index) + '/resources/{path}'", value)
        return f"{listed(group)}.transformList(index, each, {test}, {step})"

    steps = [where(f"size({amounts('each', side)}) == 0", side, "{}") for side in ("limits", "requests")]
    for resource in _RESOURCES:
        # An init container runs alone, so it may have what the pod's cards come to.
        alone = "each.?restartPolicy.orValue('') != 'Always'" if group == "initContainers" else "false"
        for_cards = f"({alone} ? int(variables.{_name('pod', resource)}) : {_for_cards(resource)})"
        without = f"int(variables.{_name('table', resource)}['{ceilings.NO_CARD}'])"
        default = f"[{for_cards}].map(found, found > 0 ? found : {without})[0]"
        pod_limits, pod_requests = amounts("object.spec", "limits"), amounts("object.spec")
        limit = f"[{default}, {in_units(amounts('each'), resource)}, {in_units(pod_requests, resource)}].max()"
        for_card, plain = spare.DEFAULT_REQUESTS.get(resource, (0, 0))
        usual = f"[[{spare.CARDS} * {for_card}, {plain}].max(), {default}].min()"
        request = f"'{resource}' in {pod_requests} ? 0 : {usual}"
        unlimited = f"!('{resource}' in {amounts('each', 'limits')}) && !('{resource}' in {pod_limits})"
        steps += [
            where(unlimited, f"limits/{resource}", f"string({limit}) + '{unit(resource)}'"),
            where(
                f"{unlimited} && !('{resource}' in {amounts('each')})",
                f"requests/{resource}",
                f"string({request}) + '{unit(resource)}'",
            ),
        ]
    return " + ".join(steps)


def _size() -> list[Object]:
    """A quota counts objects, and each may have 1.5 MiB. Controllers only copy what was admitted before."""
    most = f"int(params.metadata.annotations['{ceilings.parameter(ceilings.OBJECT_SIZE)}'])"
    message = (
        "'An object in the pool ' + request.namespace + ' may take ' + string(variables.most / 1024) + ' KiB, and this"
        " takes ' + string(variables.taken / 1024) + '. Keep data in a volume or an image, or have an admin raise"
        f" {ceilings.OBJECT_SIZE} with `gpufleet pool set --limit`.'"
    )
    by_person = (
        f"!request.userInfo.?groups.orValue([]).exists(group, group in {_CONTROLLERS})"
        " && request.userInfo.username != 'system:kube-controller-manager'"
    )
    rules = [
        {"apiGroups": each["apiGroups"], "apiVersions": ["*"], "resources": kinds, "operations": ["CREATE", "UPDATE"]}
        for each in CLUSTER_ROLE["rules"]
        if "create" in each["verbs"] and (kinds := [kind for kind in each["resources"] if "/" not in kind])
    ]
    spec = {
        **_BY_QUOTA,
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [{"name": "by-a-person", "expression": by_person}],
        "variables": [
            {"name": "most", "expression": most},
            {"name": "taken", "expression": "size(bytes('%s'.format([dyn(object)])))"},
        ],
        "validations": [
            check(
                "variables.taken <= variables.most"
                " || (oldObject != null && variables.taken <= size(bytes('%s'.format([dyn(oldObject)]))))",
                message,
            )
        ],
    }
    return admission_policy("gpufleet-pool-sizes", [], [], spec, _BINDING)


OBJECTS = [*_size(), *spare.OBJECTS]
