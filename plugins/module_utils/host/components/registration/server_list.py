"""Keeps a machine that no playbook reaches in step with the servers, as they come, go or are restored."""

from typing import Any

from ....base.errors import FleetError
from ....nodes.access.hub_client import HubClient, HubUnreachable, are_addresses
from ...engine.k3s_layout import UNITS
from ...engine.plan import Plan
from ...engine.system import Host
from ..k3s import address
from ..k3s.address import Address
from ..k3s.cluster import RESTORED, missed_restore
from ..tunnel.client import follow_servers
from .membership import HUB_FILE, hub_client, read_membership

_SECONDS = 10


def ask_hub(host: Host) -> Any:
    """The hub's description of itself, once the hub has been seen at one of the addresses in it."""
    client = hub_client(host, _SECONDS)
    try:
        hub = client.request("GET", "/hub")
    except HubUnreachable:
        _turn_to_agents_servers(host, client)
        hub = client.request("GET", "/hub")
    if not are_addresses(hub["addresses"]):
        raise FleetError("The hub gave no usable addresses. Ask the hub's operator.")
    # A server reaches the hub on its own loopback interface, whatever the addresses are.
    if client.addresses[0] not in hub["addresses"] and address.host_of(client.addresses[0]) != "127.0.0.1":
        client.addresses = list(hub["addresses"])
        client.request("GET", "/healthz")
    return hub


def _turn_to_agents_servers(host: Host, client: HubClient) -> None:
    """k3s hears of a new server within seconds, so it may know of one that came just before the last known went."""
    port = int(client.addresses[0].rpartition(":")[2])
    client.addresses += [Address(server, port).authority for server in address.learnt_by_agent(host)]
    client.addresses, client.pin_only = list(dict.fromkeys(client.addresses)), True


def plan_server_list(plan: Plan, hub: Any) -> None:
    """The pins stay as they are: only an install changes whom this machine trusts."""
    host, recorded = plan.host, read_membership(plan.host)
    if not recorded:
        return
    membership = recorded._replace(addresses=tuple(hub["addresses"]))
    plan.stored(HUB_FILE, membership.text)
    follow_servers(plan, membership)

    def restart() -> None:
        host.must("systemctl", "try-restart", "--no-block", UNITS["agent"])
        plan.manifest.set("inputs", RESTORED, hub["cluster"][RESTORED])

    if missed_restore(plan.manifest, hub["cluster"]):
        plan.add("restart k3s, since the cluster was restored from a backup", restart)
