"""Where a change to a reservation, a pool or the taint becomes an Ansible result."""

from collections.abc import Mapping
from typing import Any

from .ansible_module import Module


def result(module: Module, outcome: Mapping[str, Any], key: str) -> dict[str, Any]:
    """What now exists is returned under `key`."""
    for warning in outcome["warnings"]:
        module.warn(warning)
    found = {"changed": outcome["changed"], "changes": outcome["changes"]}
    if outcome["after"]:
        found[key] = outcome["after"]
    if module._diff and outcome["changed"]:
        states = {side: outcome[side] or {} for side in ("before", "after")}
        found["diff"] = [{"prepared": "".join(f"* {change}\n" for change in outcome["changes"])}, states]
    return found
