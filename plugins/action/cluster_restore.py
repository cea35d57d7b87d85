"""Checks a backup and its key on the controller, and sends them to the one server that needs them."""

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.base.errors import FleetError
from ..plugin_utils import backup_keys, backups


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        options = dict(self._task.args)
        passphrase, key_file = options.pop("passphrase", None), options.pop("key_file", backup_keys.KEY_FILE)
        first = options.get("settings", {}).get("first")
        try:
            path, envelope = backups.source(options.pop("src", None))
            key = backup_keys.opener(envelope, passphrase, key_file) if first else {}
        except FleetError as error:
            return {"failed": True, "msg": f"{error} Nothing was changed."}
        options["backup"] = envelope.description._asdict()
        shell = self._connection._shell
        try:
            if first and not self._task.check_mode:
                options["key"] = key
                options["staged"] = shell.join_path(self._make_tmp_path(), "backup.tar.gz")
                self._transfer_file(str(path), options["staged"])
            result: dict[str, Any] = self._execute_module("gpufleet.core.cluster_restore", options, task_vars=task_vars)
        finally:
            self._remove_tmp_path(shell.tmpdir, force=True)
        return {**result, "backup": options["backup"], "encrypted": bool(envelope.sealed)}
