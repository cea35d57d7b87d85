"""Checks the operator's tasks on the controller."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.base.errors import Refused
from ..plugin_utils import task_file


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec({"path": {"type": "str", "required": True}})
        path = Path(options["path"]).expanduser().absolute()
        if found := task_file.problems(path, lambda file: self._loader.load_from_file(str(file))):
            return {"failed": True, "msg": str(Refused(found)), "problems": [asdict(problem) for problem in found]}
        return {"changed": False, "path": str(path)}
