"""Filters of the preflight role and the playbooks. Each is documented in the YAML file of its name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..module_utils.base.values import as_count
from ..plugin_utils.compare import compare
from ..plugin_utils.inventory import group_problems


def preflight_verdicts(
    surveys: Mapping[str, Any], max_clock_skew: object, joined_elsewhere: Sequence[str] = ()
) -> dict[str, list[dict[str, str]]]:
    found = compare(surveys, as_count(max_clock_skew, "preflight_max_clock_skew", 1, 10**6), joined_elsewhere)
    return {name: [asdict(problem) for problem in problems] for name, problems in found.items()}


def inventory_problems(groups: Mapping[str, Sequence[str]], required: str) -> list[dict[str, str]]:
    return [asdict(problem) for problem in group_problems(groups, required)]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"preflight_verdicts": preflight_verdicts, "inventory_problems": inventory_problems}
