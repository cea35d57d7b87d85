"""Admission for reservations: a labelled pod asks for the reserved resource, and only where it may."""

from ...nodes.names import GROUP, NAMESPACE
from ...nodes.resources import RESERVED_PREFIX, WHOLE
from ..cel import AGAIN_IF_CHANGED, CONTAINERS, amounts, asked, asks, check, container_patches, first_asked, is_gpu
from ..policy import Object, admission_policy, mutating_policy
from . import index
from .reservation import LABEL, PLURAL

_LABELLED = f"'{LABEL}' in object.metadata.?labels.orValue({{}})"
_LABEL_VALUE = f"string(object.metadata.labels['{LABEL}'])"
_IS_RESERVED = f"name.startsWith('{RESERVED_PREFIX}')"
_BY_LABEL = {"matchResources": {"objectSelector": {"matchExpressions": [{"key": LABEL, "operator": "Exists"}]}}}
_WITH_INDEX = {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}
_INDEX = {"name": "index", "expression": "params.?data.orValue({})"}


def _index(if_missing: str) -> Object:
    return {"paramRef": {"name": index.NAME, "namespace": NAMESPACE, "parameterNotFoundAction": if_missing}}


def renaming(version: str) -> list[Object]:
    """Also at an update, since `kubectl apply` of an unchanged file puts the ordinary name back."""
    target = f"'{RESERVED_PREFIX}' + {_LABEL_VALUE}.lowerAscii()"

    def source(group: str, held: str) -> str:
        was_claimant = f"({target}) in {amounts(f'oldObject.spec.{group}[index]')}"
        return f"'{WHOLE}' in {held} && (oldObject == null || {was_claimant}) ? ['{WHOLE}'] : []"

    spec = {
        **AGAIN_IF_CHANGED,
        "matchConditions": [{"name": "named", "expression": f"{_LABELLED} && {_LABEL_VALUE} != ''"}],
    }
    matched = {"resources": ["pods"], "operations": ["CREATE", "UPDATE"]}
    return mutating_policy(
        version, "gpufleet-claims", matched, spec, container_patches("move", source, target), _BY_LABEL
    )


def _claims() -> list[Object]:
    named = f"({_LABELLED} ? [[{_LABEL_VALUE}.lowerAscii()]] : [])"
    direct = f"{CONTAINERS}.map(each, {asked('each', _IS_RESERVED)}.map(name, name.substring({len(RESERVED_PREFIX)})))"

    def failing(test: str) -> str:
        return f"variables.claimed.map(names, names.filter(name, {test})).filter(names, size(names) > 0)"

    other_type = f"{is_gpu('name')} && !{_IS_RESERVED}"
    spec = {
        **_WITH_INDEX,
        "matchConditions": [{"name": "claims", "expression": f"{_LABELLED} || {asks(_IS_RESERVED)}"}],
        "variables": [
            _INDEX,
            {"name": "claimed", "expression": f"{named} + {direct}"},
            {"name": "unknown", "expression": failing("name.contains('.') || !(name in variables.index)")},
            {
                "name": "closed",
                "expression": failing("!(request.namespace in variables.index[?name].orValue('').split(' '))"),
            },
        ],
        "validations": [
            check(
                "size(variables.unknown) == 0",
                "'There is no GPU reservation \"' + variables.unknown[0][0] + '\". See `gpufleet reservation list`.'",
            ),
            check(
                "size(variables.closed) == 0",
                "'The namespace ' + request.namespace + ' may not claim the GPU reservation ' + variables.closed[0][0]"
                " + '. An admin allows that with `gpufleet reservation set`.'",
            ),
            check(
                f"!({_LABELLED}) || !{asks(other_type)}",
                f"'A reservation gives whole cards, and cannot give ' + {first_asked(other_type)}"
                f" + '. Ask for {WHOLE}, or remove the label {LABEL}.'",
            ),
        ],
    }
    # The API server looks for the index before it tries the conditions, so "Deny" for all would stop every pod.
    policy, for_all = admission_policy("gpufleet-claims", ["pods"], ["CREATE"], spec, _index("Allow"))
    strict = {**for_all["spec"], **_index("Deny"), **_BY_LABEL}
    return [policy, for_all, {**for_all, "metadata": {"name": "gpufleet-claims-labelled"}, "spec": strict}]


def _single_use() -> list[Object]:
    """For reservations that are written by hand. It lags, so our own writers take a lock as well."""
    holder = "variables.index[?(card.uuid + '.' + card.node)].orValue(object.metadata.name)"
    same = "old.uuid == card.uuid && old.node == card.node"
    had = f"oldObject != null && oldObject.spec.?cards.orValue([]).exists(old, {same})"
    revision = f"variables.index[?'{index.REVISION}'].orValue('0')"
    taken = (
        f"object.spec.?cards.orValue([]).map(card, {holder} != object.metadata.name && !({had}),"
        f" card.uuid + ' of ' + card.node + ' is in the reservation ' + {holder})"
    )
    spec = {
        **_WITH_INDEX,
        "variables": [_INDEX, {"name": "taken", "expression": taken}],
        "validations": [
            check(
                f"object.metadata.name != '{index.PROBE}'",
                f"'That name is kept for a probe (index revision ' + {revision} + ').'",
            ),
            check("size(variables.taken) == 0", "variables.taken[0] + '. Take it out of that one first.'"),
        ],
    }
    return admission_policy("gpufleet-reserved-once", [PLURAL], ["CREATE", "UPDATE"], spec, _index("Deny"), GROUP)


OBJECTS = [*_claims(), *_single_use()]
