"""Where a change to a reservation, a pool or the taint becomes an Ansible result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..kube import diffs
from .ansible_module import Module

if TYPE_CHECKING:
    from ..service.core import Context


def result(
    module: Module, ctx: Context, change: Callable[[Context, bool], Mapping[str, Any]], key: str
) -> dict[str, Any]:
    """`change` is told whether it is a dry run. What now exists is returned under `key`."""
    outcome = change(trial := ctx.rehearsing(), True)
    if not module.check_mode:
        outcome = change(ctx, False)
    for warning in outcome["warnings"]:
        module.warn(warning)
    found = {"changed": outcome["changed"], "changes": outcome["changes"]}
    if outcome["after"]:
        found[key] = outcome["after"]
    if module._diff and outcome["changed"]:
        found["diff"] = diffs.of_steps(outcome["changes"]) + trial.take_diffs()
    return found
