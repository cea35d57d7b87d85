"""Takes the rollout's lock, and leaves a process behind that keeps it for exactly as long as the run lives."""

import getpass
import os
import secrets
import shlex
import socket
import time
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils.cluster.rollout import lock, marks
from ..plugin_utils import companion


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(
            {
                "state": {"type": "str", "choices": ["held", "released"], "default": "held"},
                "holder": {"type": "str"},
                "seconds": {"type": "int", "default": lock.SECONDS},
                "kubeconfig": {"type": "str"},
            }
        )
        if self._task.check_mode:
            return {"changed": False, "holder": ""}
        if options["seconds"] < 1:
            return {"failed": True, "msg": f"seconds is {options['seconds']}. Give at least 1."}
        run = os.getppid()  # Each task is a child of ansible-playbook.
        if options["state"] == "held":
            options["holder"] = f"{_user()}@{socket.gethostname()} (process {run}, run {secrets.token_hex(4)})"
        given = {name: value for name, value in options.items() if value is not None}
        result: dict[str, Any] = self._execute_module("gpufleet.core.rollout_lock", given, task_vars=task_vars)
        if kubectl := result.pop("kubectl", None):
            result["holder"] = options["holder"]
            companion.start(lambda: self._keep(kubectl, options["holder"], options["seconds"], run))
        return result

    def _keep(self, kubectl: list[str], holder: str, seconds: int, run: int) -> None:
        def ask(arguments: list[str]) -> str | None:
            """None if that failed, as it does while the server restarts."""
            try:
                done = self._low_level_execute_command(shlex.join([*kubectl, "--request-timeout=10s", *arguments]))
            except (AnsibleError, OSError):
                return None
            return None if done["rc"] else str(done["stdout"])

        renewed = time.monotonic()
        while companion.is_alive(run):
            time.sleep(0.2)
            if time.monotonic() - renewed >= seconds / lock.RENEWALS:
                renewed = time.monotonic()
                failed = ask(lock.renewal(holder)) is None
                if failed and (present := ask(lock.inquiry())) is not None and holder not in present:
                    return
        # The worker would do it too, but may still be of a release that knows no taint.
        if ask(lock.renewal(holder)) is not None:
            ask(list(marks.UNTAINT))
        ask(lock.surrender(holder))


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())
