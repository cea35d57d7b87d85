"""Gives each host its own part of a result that covers many nodes."""

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.nodes.holds import NoSuchNode


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        spec = {"name": {"type": "str", "required": True}, "result": {"type": "dict", "required": True}}
        _, arguments = self.validate_argument_spec(spec)
        name, result = arguments["name"], arguments["result"]
        if not name:
            return {"failed": True, "msg": "This host has not joined the cluster. Run the playbook site to add it."}
        if "nodes" not in result:
            return {"failed": True, "msg": result.get("msg", "No answer came."), "problems": result.get("problems", [])}
        if name not in result["nodes"]:
            return {
                "failed": True,
                "msg": str(NoSuchNode(name)),
            }
        outcome = dict(result["nodes"][name])
        if result.get("fleet_changes"):
            outcome.pop("diff", None)  # The task that changed the fleet has shown it.
        return {**outcome, "changed": bool(outcome.get("changes"))}
