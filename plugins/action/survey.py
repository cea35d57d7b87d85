"""Sends a survey to the host's copy of the code, and adds what only the controller knows."""

import time
from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils import own_code
from ..plugin_utils.preflight import complete

_NAMES = {"type": "list", "elements": "str", "default": []}
OPTIONS = {"roles": {"type": "dict", "required": True}, "due": _NAMES, "skip": _NAMES}


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(OPTIONS)
        roles = {
            role: planned
            for role, modules in options["roles"].items()
            if role not in options["skip"]
            and (planned := {name: given for name, given in (modules or {}).items() if given is not None})
        }
        if "preflight" in roles and "k3s" in options["roles"]:
            # Working a role's options out a second time would cost the controller more than the host's whole check.
            shared = {"k3s": options["roles"]["k3s"]["k3s"]["settings"], "driver": {}}
            roles["preflight"]["preflight_info"] = {**shared, **roles["preflight"]["preflight_info"]}
        # Pairs, since Ansible may sort a mapping's keys on the way.
        request = {"roles": list(roles.items()), "digest": own_code.digest(), "check_mode": self._task.check_mode}
        sent = time.time()
        lacking = {"work": {role: ["The host lacks this code."] for role in roles}, "found": {}}
        reply = self._execute_module(module_args={"request": request}, task_vars=task_vars) if roles else {}

        result: dict[str, Any] = {
            "changed": False,
            "bare": reply.get("bare", False),
            "warnings": [],
            **reply.get("answer", lacking),
        }
        result["work"].update({role: ["It is due."] for role in options["due"] if role not in options["skip"]})
        if preflight := result["found"].get("preflight_info"):
            complete(preflight, roles["preflight"]["preflight_info"], task_vars, sent)
            result["warnings"] += [f"{task_vars['inventory_hostname']}: {note}" for note in preflight["notes"]]
        facts = (each.pop("ansible_facts", {}) for each in (reply, *result["found"].values()))
        return {**result, "ansible_facts": {name: value for each in facts for name, value in each.items()}}
