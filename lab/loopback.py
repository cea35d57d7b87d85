"""Gives the hub one address on the loopback that is right both on this machine and on the lab's hosts.

The hub puts its address into every key, token and link, and tells it to each client that logs in. A lab address would
send such a client to some other machine, on the user's real network.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from lab import doorway
from lab.control import Lab
from lab.system import write

TUNNEL_PORT = 2222


def lead_to(lab: Lab, hub: str, nodes: Iterable[str]) -> str:
    """Returns the address, which inventories/lab then gives as `hub_addresses`."""
    url, server = urlsplit(doorway.start(lab, hub)), lab.host(hub)
    for name in (hub, *nodes):
        _forward(lab, name, "hub", url.netloc, f"{server.address}:{doorway.PORTS['hub']}")
        if name != hub:  # A node opens its tunnel to the host of the hub's address.
            _forward(lab, name, "tunnel", f"127.0.0.1:{TUNNEL_PORT}", f"{server.address}:{TUNNEL_PORT}")
    write(server.folder / "loopback", url.netloc)
    return url.netloc


def _forward(lab: Lab, host: str, name: str, source: str, target: str) -> None:
    unit = f"lab-loopback-{name}"
    script = f"""set -e; cd /etc/systemd/system
printf '[Socket]\\nListenStream={source}\\n[Install]\\nWantedBy=sockets.target\\n' >{unit}.socket
printf '[Service]\\nExecStart=/usr/lib/systemd/systemd-socket-proxyd {target}\\n' >{unit}.service
systemctl daemon-reload; systemctl stop {unit}.socket {unit}.service; systemctl enable --quiet --now {unit}.socket"""
    lab.run(host, script)
