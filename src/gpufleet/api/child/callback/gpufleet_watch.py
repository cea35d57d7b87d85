"""An Ansible callback that notes what the runner's events leave out: whether the playbook stopped short of its end."""

import os
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):  # type: ignore[misc,unused-ignore]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "gpufleet_watch"
    CALLBACK_NEEDS_ENABLED = False

    def v2_playbook_on_start(self, playbook: Any) -> None:
        _note("plays", len(playbook.get_plays()))
        # Every pattern of the limit has had to match. From here on, a play may name a group that does not exist.
        vars(constants)["HOST_PATTERN_MISMATCH"] = "ignore"

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        # Such a failure takes the other hosts with it, and the recap still counts them as fine.
        if not ignore_errors and (result.task.any_errors_fatal or result.task.run_once):
            _note("fatal", 1)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result, bool(result.task.ignore_unreachable))


def _note(name: str, value: int) -> None:
    Path(os.environ["GPUFLEET_RUN_DIR"], name).write_text(str(value))
