"""Has a server write a backup, and brings it to the controller as a file, so that no result holds a secret."""

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.errors import FleetError
from ..module_utils.host.backup.archive import Description
from ..plugin_utils import backups


class ActionModule(ActionBase):
    TRANSFERS_FILES = True

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        try:
            super().run(tmp, task_vars)
            _, options = self.validate_argument_spec({"dest": {"type": "raw", "required": True}})
            return self._save(options["dest"], task_vars)
        except (FleetError, OSError) as error:
            return {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir, force=True)

    def _save(self, dest: object, task_vars: Any) -> dict[str, Any]:
        shell = self._connection._shell
        staged = shell.join_path(shell.tmpdir, "backup.tar.gz")
        result: dict[str, Any] = self._execute_module(
            "gpufleet.core.cluster_backup", {"staged": staged}, task_vars=task_vars
        )
        if result.get("failed"):
            return result
        path = backups.destination(dest, Description(**result["backup"]))
        if not self._task.check_mode:
            backups.keep(path, lambda draft: self._connection.fetch_file(staged, str(draft)))
        return {**result, "path": str(path), "changes": [*result["changes"], f"write {path} on the controller"]}
