"""Sends the digest of gpufleet's code, and the code itself only to a host that has other code."""

from typing import Any
from zipfile import BadZipFile

from ansible.plugins.action import ActionBase

from ..module_utils.host.runtime.bundle import packed_digest


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        options = dict(self._task.args)
        packed = options.pop("bundle", None)
        try:
            digest = packed_digest(packed)
        except (BadZipFile, TypeError, ValueError):
            return {"failed": True, "msg": "`bundle` is not gpufleet's code. Use the gpufleet.core.bundle lookup."}

        def call(**code: str) -> dict[str, Any]:
            result: dict[str, Any] = self._execute_module("gpufleet.core.runtime", options | code, task_vars=task_vars)
            return result

        try:
            result = call(digest=digest)
            return call(bundle=packed) if result.get("needs_bundle") else result
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
