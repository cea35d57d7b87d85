"""Room on the disk for the switch that gives an owner their card back."""

import os
from contextlib import suppress

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import obstacles
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import ROOM
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

SIZE = 2 * obstacles.LEAST_FREE


def keep(host: Host) -> None:
    """Zeros would take none on a file system that compresses."""
    path = host.path(ROOM)
    with suppress(OSError):
        if not ((path.exists() and path.stat().st_size == SIZE) or obstacles.full_disks(host)):
            path.write_bytes(os.urandom(SIZE))


def use(host: Host) -> None:
    if obstacles.full_disks(host):
        host.path(ROOM).unlink(missing_ok=True)
