"""What a registered node knows of its hub, and its identity towards it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, NamedTuple

from ....base.errors import FleetError
from ....nodes.access.credentials import is_machine_key, machine_credential
from ....nodes.access.hub_client import HubClient
from ...engine import stored
from ...engine.k3s_layout import JOIN_TOKEN
from ...engine.system import Host

HUB_FILE = "/etc/gpufleet/hub.json"
MACHINE_KEY = "/etc/gpufleet/machine.key"
FORMAT = 1


class Membership(NamedTuple):
    """`local_port` is where the hub runs on this very machine, if it is a server."""

    name: str
    addresses: tuple[str, ...]
    pin: str
    local_port: int = 0

    @property
    def text(self) -> str:
        return json.dumps({"version": FORMAT, **self._asdict()}, indent=1) + "\n"

    def client(self, credential: str, timeout: float = 30) -> HubClient:
        # Many routers do not let a machine reach its own public address.
        own = [f"127.0.0.1:{self.local_port}"] if self.local_port else []
        return HubClient([*own, *self.addresses], self.pin, credential, timeout)


def read_membership(host: Host) -> Membership | None:
    """None if the machine is not registered. It needs no root."""
    fix = "Run `sudo gpufleet node install` with a new token, or the site playbook."
    return stored.read(host.path(HUB_FILE), FORMAT, _membership, fix)


def _membership(data: dict[str, Any]) -> Membership:
    stored.shaped(data, {"name": str, "addresses": [str], "pin": str, "local_port": int})
    return Membership(data["name"], tuple(data["addresses"]), data["pin"], data["local_port"])


def read_machine_key(host: Host) -> str | None:
    """None if it is missing, damaged, or not for this user to read."""
    key = host.read(MACHINE_KEY) or ""
    return key if is_machine_key(key) else None


def hub_client(host: Host, timeout: float = 30) -> HubClient:
    """A client that speaks as this node."""
    membership, key = read_membership(host), read_machine_key(host)
    if not membership:
        raise FleetError("This machine is not registered with a hub. Run `sudo gpufleet node install`.")
    if not key:
        raise FleetError(f"{MACHINE_KEY} cannot be read. Use sudo; if the file is lost, install again.")
    return membership.client(machine_credential(key, membership.name), timeout)


def end_join(host: Host) -> None:
    """Give up the bootstrap token. A hub that does not hear of it deletes it by itself."""
    with suppress(FleetError, OSError):
        host.path(JOIN_TOKEN).unlink()
        if membership := read_membership(host):
            hub_client(host, timeout=10).request("DELETE", f"/registrations/{membership.name}/bootstrap-token")
