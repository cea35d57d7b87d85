"""Waits in short calls, since a module can say nothing until it ends."""

import math
import time
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils.cluster.rollout.progress import WAITING
from ..module_utils.nodes.drain import LONGEST_OUTAGE

LONGEST_SILENCE, MOST_SHOWN = 60, 10


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(
            {
                "names": {"type": "list", "elements": "str", "required": True},
                "timeout": {"type": "int", "default": 1800},
                "known": {"type": "list", "elements": "str", "default": []},
                "holder": {"type": "str", "default": ""},
                "kubeconfig": {"type": "str"},
            }
        )
        given = {name: value for name, value in options.items() if value is not None}
        deadline = time.monotonic() + (0 if self._task.check_mode else given["timeout"])
        while True:
            seconds = min(LONGEST_SILENCE, max(0, math.ceil(deadline - time.monotonic())))
            result = self._ask({**given, "timeout": seconds}, task_vars)
            if not result.get("jobs") or self._task.check_mode:
                return result
            given["known"] = result["jobs"]
            if (left := deadline - time.monotonic()) <= 0:
                late = f"These jobs did not end within {given['timeout']} seconds: {_listed(result['jobs'])}."
                return {**result, "warnings": [late]}
            Display().display(f"{WAITING}, for up to {math.ceil(left / 60)} more min: {_listed(result['jobs'])}")

    def _ask(self, options: dict[str, Any], task_vars: Any) -> dict[str, Any]:
        """A long wait should outlive a server's restart."""
        first_failure = None
        while True:
            try:
                result: dict[str, Any] = self._execute_module(
                    "gpufleet.core.rollout_wait", dict(options), task_vars=task_vars
                )
            except AnsibleConnectionFailure as error:
                result = {"failed": True, "msg": str(error), "outage": True}
            if not result.pop("outage", False):
                return result
            first_failure = first_failure or time.monotonic()
            if time.monotonic() - first_failure >= LONGEST_OUTAGE:
                return result
            time.sleep(2)


def _listed(jobs: list[str]) -> str:
    return "; ".join([*jobs[:MOST_SHOWN], *[f"and {len(jobs) - MOST_SHOWN} more"] * (len(jobs) > MOST_SHOWN)])
