"""Sends gpufleet's code only to a host that has something to change."""

from typing import Any

from ..plugin_utils import own_code
from . import prefer_installed


class ActionModule(prefer_installed.ActionModule):
    def _execute_module(self, **given: Any) -> dict[str, Any]:
        options = dict(self._task.args)
        if not (packed := options.pop("bundle", None)):
            return {"failed": True, "msg": "`bundle` is missing. Use the gpufleet.core.bundle lookup."}
        found = self._look(options, **given) if packed == own_code.packed() else None
        return found if found and not (found.get("changed") or found.get("failed")) else self._run_packed(**given)

    def _look(self, options: dict[str, Any], **given: Any) -> dict[str, Any] | None:
        """In check mode, since the installed copy must not replace itself while it runs."""
        check_mode, self._task.check_mode = self._task.check_mode, True
        try:
            return self._run_installed(options, **given)
        finally:
            self._task.check_mode = check_mode
