"""An Ansible callback that writes each result and the recap as JSON lines, for tests and benchmarks."""

import json
import os
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "record"

    def v2_runner_on_ok(self, result: Any, ignore_errors: bool = False) -> None:
        _write(host=result.host.get_name(), task=result.task.get_name(), result=result.result)

    v2_runner_on_failed = v2_runner_on_unreachable = v2_runner_on_ok

    def v2_playbook_on_stats(self, stats: Any) -> None:
        _write(recap={host: stats.summarize(host) for host in stats.processed})


def _write(**event: object) -> None:
    with Path(os.environ["LAB_RECORD"]).open("a") as file:
        print(json.dumps(event, default=str), file=file)
