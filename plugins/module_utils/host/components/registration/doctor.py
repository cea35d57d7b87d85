"""The doctor's check of the way to the hub."""

from ....base.errors import Denied, FleetError, Problem
from ..diagnosis import REPAIR, Facts, Finding, judge
from . import membership as registration


def hub(facts: Facts) -> Finding:
    facts.k3s()
    if (membership := registration.read_membership(facts.host)) is None:
        return judge("", [Problem("not_registered", "This machine is not registered with a hub.", REPAIR)])
    facts.need_root()
    client = registration.hub_client(facts.host, facts.seconds)
    try:
        client.request("GET", f"/nodes/{membership.name}")
    except Denied as refusal:
        fix = "If the node was deleted, install again with a new token."
        return judge("", [Problem("hub_refuses", f"The hub refuses this machine: {refusal}", fix)])
    except FleetError as error:
        fix = "Check the network, and `systemctl status gpufleet-hub` on the servers."
        return judge("", [Problem("hub_unreachable", f"{str(error).rpartition(').')[0]}).", fix)])
    return judge(f"{client.addresses[0]} answers, and knows this machine.")
