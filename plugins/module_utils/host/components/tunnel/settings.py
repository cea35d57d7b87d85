"""The settings that preflight checks too."""

from __future__ import annotations

from collections.abc import Collection

from ....base.values import BadSetting, as_bool, as_count
from ....nodes.access.tunnel_layout import ENDPOINT_CONFIG, PORTS
from ...engine.system import Host


def read_port(value: object, others: Collection[int] = ()) -> int:
    """`others` are the ports of k3s and the hub."""
    name = "gpufleet_tunnel_port"
    # The endpoint has no privilege, so it cannot have a low port.
    port = as_count(value, name, 1024, 65535)
    if port in PORTS:
        fix = f"Use a port outside {PORTS[0]} to {PORTS[-1]}."
        raise BadSetting(name, f"is {port}, which is kept for a node's tunnel", fix)
    if port in others:
        raise BadSetting(name, f"is {port}, which k3s or the hub has", "Use another port.")
    return port


def read_consent(value: object) -> bool | None:
    """None leaves the machine's choice as it is."""
    return None if value in (None, "") else as_bool(value, "gpufleet_remote_admin")


def has_port(host: Host, port: int) -> bool:
    """Whether the endpoint is set up on this port already."""
    return f"Port {port}" in (host.read(ENDPOINT_CONFIG) or "").splitlines()
