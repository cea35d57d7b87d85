"""The tunnel as the node itself sees it. It needs neither the hub nor root."""

from __future__ import annotations

from collections.abc import Container
from typing import TypedDict

from ....base.errors import Problem, Refused
from ....nodes.access.tunnel_layout import LOGIN_UNIT, client_unit
from ...engine.manifest import Manifest
from ...engine.system import Host

UP, DOWN = "up", "down"


class Tunnel(TypedDict):
    state: str
    reason: str
    servers: dict[str, str]
    """The state of the tunnel to each server."""
    remote_admin: bool


def read(host: Host) -> Tunnel | None:
    """None on a machine without the tunnel. It is up if the forward to at least one server stands."""
    settings = Manifest(host).section("settings").get("tunnel")
    if not settings:
        return None
    addresses, remote_admin = settings["servers"], settings["remote_admin"]
    units = [*map(client_unit, addresses), LOGIN_UNIT]
    activity = dict(zip(units, host.run("systemctl", "is-active", *units).out.split()))
    servers = {address: UP if activity.get(client_unit(address)) == "active" else DOWN for address in addresses}
    reasons = [
        f"{address}: {_why(host, client_unit(address), activity.get(client_unit(address)))}"
        for address in addresses
        if servers[address] == DOWN
    ]
    login_missing = remote_admin and activity.get(LOGIN_UNIT) != "active"
    reasons += [f"{LOGIN_UNIT} is stopped"] if login_missing else []
    state = UP if UP in servers.values() and not login_missing else DOWN
    return Tunnel(state=state, reason="; ".join(reasons), servers=servers, remote_admin=remote_admin)


def refuse_own_login(host: Host, leaving: Container[str]) -> None:
    """A login through the tunnel ends with it, and would leave the machine half done and out of reach."""
    if LOGIN_UNIT not in leaving:
        return
    pid = "self"
    while pid != "0" and (status := host.read(f"/proc/{pid}/stat")):
        # Its sshd listens on a Unix socket, which has no address. PAM may have moved the session out of its unit.
        unaddressed = b"SSH_CONNECTION=UNKNOWN " in (host.read_bytes(f"/proc/{pid}/environ") or b"")
        if unaddressed or "gpufleet-login@" in (host.read(f"/proc/{pid}/cgroup") or ""):
            message = "This login came through the tunnel, which the uninstall would cut."
            fix = "Run it on the machine, or detached: `systemd-run gpufleet node uninstall --yes`."
            raise Refused([Problem("through_tunnel", message, fix)])
        pid = status.rpartition(") ")[2].split()[1]


def _why(host: Host, unit: str, activity: str | None) -> str:
    if activity != "activating":
        return f"{unit} is stopped"
    said = host.run("journalctl", "--quiet", "--boot", "--output=cat", "--lines=1", f"_SYSTEMD_UNIT={unit}").out
    return "".join(filter(str.isprintable, said)).strip().rstrip(".")[:200] or "it is trying to connect"
