"""Runs the service: `python -m gpufleet.vm_cards`."""

import logging
import signal
import sys

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.node import membership
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from .. import systemd
from .daemon import Daemon

log = logging.getLogger("gpufleet")


def main() -> int:
    systemd.log_to_stderr(log)
    systemd.die_with_any_thread(log)
    try:
        if not (settings := membership(host := Host())):
            raise FleetError("This machine is in no cluster.")
        daemon = Daemon(settings, host, systemd.Notifier())
        systemd.on_signals({signal.SIGTERM: daemon.stop, signal.SIGINT: daemon.stop})
        daemon.run()
    except (FleetError, OSError) as error:
        log.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
