"""Filters of the upgrade role. Each is documented in the YAML file of its name."""

from collections.abc import Callable, Mapping
from typing import Any

from ..module_utils.cluster.rollout import maintain, plan, progress
from ..module_utils.host.components.runtime.bundle import collect
from ..module_utils.host.lifecycle.upgrade.record import release_of
from ..plugin_utils.settings import COLLECTION


def rollout_plan(hosts: list[Mapping[str, Any]], cluster: Mapping[str, Any], settings: Mapping[str, Any]) -> object:
    by_name = {each["host"]: each for each in hosts}
    if settings.get("playbook") == plan.MAINTAIN:
        return maintain.MaintenancePlanner(by_name, cluster, settings, "").plan()
    return plan.make(by_name, cluster, settings, release_of(collect(COLLECTION)))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {
            "rollout_plan": rollout_plan,
            "rollout_turn": progress.turn,
            "rollout_step": progress.step,
            "rollout_report": progress.report,
        }
