"""Checks a backup on the controller, and sends it as a file to the one server that needs it."""

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.errors import FleetError
from ..plugin_utils import backups


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        options = dict(self._task.args)
        try:
            path, backup = backups.source(options.pop("src", None))
        except FleetError as error:
            return {"failed": True, "msg": f"{error} Nothing was changed."}
        options["backup"] = backup._asdict()
        shell = self._connection._shell
        try:
            if options.get("settings", {}).get("first") and not self._task.check_mode:
                options["staged"] = shell.join_path(self._make_tmp_path(), "backup.tar.gz")
                self._transfer_file(str(path), options["staged"])
            result: dict[str, Any] = self._execute_module("gpufleet.core.cluster_restore", options, task_vars=task_vars)
        finally:
            self._remove_tmp_path(shell.tmpdir, force=True)
        return {**result, "backup": backup._asdict()}
