"""The one object that lists every registered name, with its tunnel port.

Admission reads it, since a policy cannot look a registration up. Being one object, it also hands out each port once.
"""

from ...base.errors import Denied
from ...nodes.access.tunnel_layout import PORTS
from ...nodes.names import LENT_KEY, ROSTER
from ..records import Registration
from ..store import CONFIG_MAPS, Store, retrying


def synchronise(store: Store) -> dict[str, int]:
    """Make the roster follow the registrations, and return it. Call it after changing one."""

    def attempt() -> dict[str, int]:
        # Read first: whoever changes a registration after the listing changes the roster too, and this write fails.
        roster = store.api.get(CONFIG_MAPS, ROSTER)
        if not roster:
            raise Denied(503, "no_hub", f"The ConfigMap {ROSTER} is missing. Run the site playbook on the servers.")
        listed = roster.get("data", {})
        members = [each for each in store.list(Registration) if not each.removing]
        ports = allocate(listed, members)
        data = {name: str(port) for name, port in ports.items()}
        if lent := sorted(each.name for each in members if each.lent):
            data[LENT_KEY] = " ".join(lent)
        if data != listed:
            store.api.replace({**roster, "data": data})
        return ports

    return retrying(attempt)


def allocate(listed: dict[str, str], registrations: list[Registration]) -> dict[str, int]:
    """A name keeps the port that the roster gives it, or else the one that it remembers, if that is free."""
    holders: dict[int, str] = {}
    ports: dict[str, int] = {}
    claims = [(each.name, int(listed[each.name])) for each in registrations if listed.get(each.name, "").isdecimal()]
    for name, port in [*claims, *((each.name, each.tunnel_port) for each in registrations)]:
        if name not in ports and port in PORTS and holders.setdefault(port, name) == name:
            ports[name] = port
    free = (port for port in PORTS if port not in holders)
    return {each.name: ports.get(each.name) or next(free, 0) for each in registrations}
