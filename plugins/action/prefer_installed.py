"""Runs a module from the host's copy of this code, or else as Ansible would. meta/runtime.yml names the modules."""

from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils import own_code


class ActionModule(normal.ActionModule):
    def _execute_module(self, **given: Any) -> dict[str, Any]:
        return self._run_installed(self._task.args, **given) or self._run_packed(**given)

    def _run_installed(self, options: dict[str, Any], **given: Any) -> dict[str, Any] | None:
        """None if the module has not started."""
        if self._task.async_val:
            return None
        call = {"name": self._task.resolved_action.rpartition(".")[2], "options": options, "digest": own_code.digest()}
        result: dict[str, Any] = super()._execute_module("gpufleet.core.installed_call", call, **given)
        return None if result.get("not_installed") else result

    def _run_packed(self, **given: Any) -> dict[str, Any]:
        result: dict[str, Any] = super()._execute_module(**given)
        return result
