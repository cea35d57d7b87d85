"""gpufleet-protection.service: keeps the firewall table loaded, and in step with the machine's networks."""

import select
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.protection.firewall import Keeper
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Host

from .guardian.service import Notifier

NETLINK_NETFILTER = 12
# The kernel's multicast groups, as masks: addresses and routes of IPv4 and IPv6, and changes to nftables.
GROUPS = {socket.NETLINK_ROUTE: 0x10 | 0x40 | 0x100 | 0x400, NETLINK_NETFILTER: 0x40}
QUIET_SECONDS = 60


def listen(protocol: int, groups: int) -> socket.socket:
    channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)
    channel.bind((0, groups))
    return channel


def main() -> NoReturn:
    notifier, keeper = Notifier(), Keeper(Host())
    channels = [listen(*entry) for entry in GROUPS.items()]
    while True:
        if keeper.refresh():
            print("Loaded the firewall table.", flush=True)
        notifier.alive()
        for channel in select.select(channels, [], [], QUIET_SECONDS)[0]:
            # Only that something changed matters, so an overflow is as good as a message.
            with suppress(OSError):
                while channel.recv(65536):
                    pass


if __name__ == "__main__":
    try:
        main()
    except FleetError as error:
        sys.exit(str(error))
