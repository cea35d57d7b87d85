"""An Ansible callback for the two things that must happen between reading the inventory and the first play."""

import os
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "gpufleet_start"
    CALLBACK_NEEDS_ENABLED = False

    def v2_playbook_on_start(self, playbook: Any) -> None:
        # Every pattern of the limit has had to match. From here on, a play may name a group that does not exist.
        vars(constants)["HOST_PATTERN_MISMATCH"] = "ignore"
        # No event tells a playbook that ended from one whose last plays were dropped.
        Path(os.environ["GPUFLEET_RUN_DIR"], "plays").write_text(str(len(playbook.get_plays())))
