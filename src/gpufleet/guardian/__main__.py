"""Runs the guardian: `python -m gpufleet.guardian [--config FILE]`."""

import argparse
import logging
import signal
import sys
from functools import lru_cache
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import (
    settings as guardian_settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from .. import systemd
from .daemon import Guardian

log = logging.getLogger(__package__)


class _Machine(Host):
    """The same few dozen files are looked at every few seconds, and parsing a path costs more than the look."""

    def path(self, path: str) -> Path:
        return _below(self.root, path)


@lru_cache(maxsize=1024)
def _below(root: Path, path: str) -> Path:
    return Host(root).path(path)


def main() -> int:
    # Not typer, which would stay in memory with pydantic for the sake of one option.
    parser = argparse.ArgumentParser(prog="python -m gpufleet.guardian", description="Offer GPUs to kubelet.")
    parser.add_argument("--config", type=Path, default=Path(guardian_settings.CONFIG), help="default: %(default)s")
    path = parser.parse_args().config
    systemd.log_to_stderr(log)
    systemd.die_with_any_thread(log)
    try:
        settings = guardian_settings.read(path)
        guardian = Guardian(settings, _Machine(), systemd.Notifier())
        systemd.on_signals({signal.SIGTERM: guardian.stop, signal.SIGINT: guardian.stop, signal.SIGUSR1: guardian.look})
        guardian.run()
    except (FleetError, OSError) as error:
        log.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
