"""Adds what only the controller knows to a host's survey: how far its clock is off, and slips in variable names."""

import time
from dataclasses import asdict
from typing import Any

from ..plugin_utils.inventory import variable_problems
from ..plugin_utils.settings import setting_names
from . import prefer_installed


class ActionModule(prefer_installed.ActionModule):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        sent = time.time()
        result: dict[str, Any] = super().run(tmp, task_vars)
        if "time" in result:
            read = result.pop("time")
            result["clock_offset"] = [read - time.time(), read - sent]
            result["problems"] += map(asdict, variable_problems(task_vars, setting_names()))
        return result
