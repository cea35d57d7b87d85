"""Pieces of admission policies' CEL expressions about what a pod asks for."""

from collections.abc import Callable

from ..nodes.resources import GPU_PREFIXES, RESERVED_PREFIX, WHOLE
from .policy import Object

GROUPS = ("containers", "initContainers")
CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
# A webhook may add a container after the first pass.
AGAIN_IF_CHANGED = {"reinvocationPolicy": "IfNeeded"}


def amounts(container: str, side: str = "requests") -> str:
    """The API server has copied limits to missing requests before admission, so the requests name everything."""
    return f"{container}.?resources.?{side}.orValue({{}})"


def listed(group: str) -> str:
    return f"object.spec.?{group}.orValue([])"


def unit(resource: str) -> str:
    return {"cpu": "m", "pods": ""}.get(resource, "Mi")


def in_units(held: str, resource: str) -> str:
    """A whole number of that resource's unit, rounded up. Zero if it is missing, and never so large as to overflow."""
    number = f"[quantity(string(dyn({held}[?'{resource}'].orValue('0')))).asApproximateFloat(), 1e15].min()"
    forms = {"m": f"int({number} * 1000.0 + 0.5)", "": f"int({number})", "Mi": f"((int({number}) + 1048575) / 1048576)"}
    return forms[unit(resource)]


def pod_total(amount: str) -> str:
    """Of an amount of the container `each`: its containers' or its largest init container's, and its sidecars'."""
    is_sidecar, init = "each.?restartPolicy.orValue('') == 'Always'", listed("initContainers")
    running = f"([0] + {listed('containers')}.map(each, {amount})).sum()"
    sidecars = f"([0] + {init}.map(each, {is_sidecar}, {amount})).sum()"
    return f"(([{running}] + {init}.map(each, !({is_sidecar}), {amount})).max() + {sidecars})"


def is_gpu(resource: str) -> str:
    return f"{list(GPU_PREFIXES)}.exists(prefix, {resource}.startsWith(prefix))"


def is_whole(resource: str) -> str:
    """Under its ordinary name, or a reservation's."""
    return f"({resource} == '{WHOLE}' || {resource}.startsWith('{RESERVED_PREFIX}'))"


def asked(container: str, test: str) -> str:
    """The list of that container's resources, each called `name` in `test`, that pass and are not zero."""
    return f"{amounts(container)}.filter(name, {test} && dyn({container}.resources.requests[name]) != '0')"


def asks(test: str) -> str:
    return f"{CONTAINERS}.exists(each, size({asked('each', test)}) > 0)"


def first_asked(test: str) -> str:
    """One resource that makes `asks` true, for a message."""
    return f"{CONTAINERS}.map(each, {asked('each', test)}).filter(names, size(names) > 0)[0][0]"


def container_patches(operation: str, source: Callable[[str, str], str], target: str) -> list[str]:
    """Move or copy one amount to the name `target`, in the limits and the requests of every container.

    `source` is given the container's group and its amounts, and gives an expression for a list of at most one name.
    """
    patches = []
    for group in GROUPS:
        for side in ("limits", "requests"):
            names = source(group, amounts("each", side))
            folder = f"'/spec/{group}/' + string(index) + '/resources/{side}/'"
            patches.append(
                f"{listed(group)}.transformList(index, each, size({names}) > 0,"
                f" JSONPatch{{op: '{operation}', from: {folder} + jsonpatch.escapeKey(string(({names})[0])),"
                f" path: {folder} + jsonpatch.escapeKey({target})}})"
            )
    return patches


def check(expression: str, message: str) -> Object:
    """A validation whose message is an expression too."""
    return {"expression": expression, "messageExpression": message, "reason": "Forbidden"}
