"""Pieces of admission expressions about what a pod asks for."""

from __future__ import annotations

from collections.abc import Callable

from ..policy import Object
from ..resources import GPU_PREFIXES, RESERVED_PREFIX, WHOLE

CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
# A webhook may add a container after the first pass.
AGAIN_IF_CHANGED = {"reinvocationPolicy": "IfNeeded"}


def amounts(container: str, side: str = "requests") -> str:
    """The API server has copied limits to missing requests before admission, so the requests name everything."""
    return f"{container}.?resources.?{side}.orValue({{}})"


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
    for group in ("containers", "initContainers"):
        for side in ("limits", "requests"):
            names = source(group, amounts("each", side))
            folder = f"'/spec/{group}/' + string(index) + '/resources/{side}/'"
            patches.append(
                f"object.spec.?{group}.orValue([]).transformList(index, each, size({names}) > 0,"
                f" JSONPatch{{op: '{operation}', from: {folder} + jsonpatch.escapeKey(string(({names})[0])),"
                f" path: {folder} + jsonpatch.escapeKey({target})}})"
            )
    return patches


def check(expression: str, message: str) -> Object:
    """A validation whose message is an expression too."""
    return {"expression": expression, "messageExpression": message, "reason": "Forbidden"}
