"""Fails a host with a list of problems, in the same form as the modules do."""

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.base.errors import Problem, Refused


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(
            {
                "problems": {"type": "list", "elements": "dict", "required": True},
                "ignore": {"type": "list", "elements": "str", "default": []},
                "notes": {"type": "list", "elements": "str", "default": []},
            }
        )
        ignored = {code.strip().lower() for code in options["ignore"]}
        problems = [problem for problem in options["problems"] if problem["code"] not in ignored]
        waived = [str(Problem(**problem)) for problem in options["problems"] if problem["code"] in ignored]
        result: dict[str, Any] = {"changed": False, "problems": problems}
        result["warnings"] = [f"{task_vars['inventory_hostname']}: {note}" for note in options["notes"] + waived]
        if problems:
            result.update(failed=True, msg=str(Refused(Problem(**problem) for problem in problems)))
        return result
