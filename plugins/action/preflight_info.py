"""Adds what only the controller knows to a host's survey: how far its clock is off, slips in variable names, and the
traces of an earlier cluster."""

import time
from dataclasses import asdict
from typing import Any

from ..plugin_utils.earlier_cluster import traces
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
            result["ansible_facts"] = {"gpufleet_preflight": {"address": result["address"]}}
        if result.get("founds_unasked"):
            key, kubeconfig = (str(self._task.args.get(name) or "") for name in ("admin_key_file", "kubeconfig_file"))
            result["traces"] = traces(key, kubeconfig, (result["address"], result["hub_host"]))
        return result
