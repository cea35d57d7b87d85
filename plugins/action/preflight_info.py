"""Runs the module, and adds what only the controller knows."""

import time
from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils.preflight import complete


class ActionModule(normal.ActionModule):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        sent = time.time()
        result: dict[str, Any] = super().run(tmp, task_vars)
        if "time" in result:
            complete(result, self._task.args, task_vars, sent)
        return result
