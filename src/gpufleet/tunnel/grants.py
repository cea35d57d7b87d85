"""The endpoint's authorized_keys: which key may use which port."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.ssh_access import Access
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.ssh_keys import is_public
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import METRICS_ADDRESS, PORTS

# `port-forwarding` allows both directions, each without limit unless a permit is given, and sshd has no word for
# "none" here. So the other direction gets one that cannot work: TCP refuses the broadcast address, and port 1 needs
# a privilege that the endpoint lacks.
_NODE = (
    'restrict,port-forwarding,permitopen="255.255.255.255:1",'
    f'permitlisten="{METRICS_ADDRESS}:{{port}}",permitlisten="127.0.0.1:{{port}}" {{key}} {{name}}\n'
)
_ADMIN = 'restrict,port-forwarding,permitlisten="255.255.255.255:1",{permits}{limit} {key}\n'
_ON_THIS_SERVER = ',from="127.0.0.1,::1"'


class Grant(NamedTuple):
    name: str
    port: int
    key: str
    remote_admin: bool


def of_registrations(registrations: Iterable[Mapping[str, Any]], admin_key: str) -> list[Grant]:
    """The hub service writes registrations, so nothing in one is taken on trust."""
    found = []
    # sshd goes by the first line with a key, and the older registration has the better right to it.
    for each in sorted(registrations, key=lambda each: each["metadata"].get("creationTimestamp", "")):
        name, spec = each["metadata"]["name"], each.get("spec", {})
        port, key = spec.get("tunnelPort"), spec.get("tunnelKey")
        if is_public(key) and key != admin_key and port in PORTS and not spec.get("removing"):
            found.append(Grant(name, int(port), key, spec.get("remoteAdmin") is True))
    claims = Counter(grant.port for grant in found)
    return [grant for grant in found if claims[grant.port] == 1]


def render(grants: Sequence[Grant], admin_key: str, access: Access) -> str:
    permits = ",".join(f'permitopen="127.0.0.1:{grant.port}"' for grant in grants if grant.remote_admin)
    # sshd holds a key to its end by itself, also while the API server is away. It reads that in local time.
    limits = {
        own.key: f',expiry-time="{datetime.fromisoformat(own.expires).astimezone():%Y%m%d%H%M%S}"'
        for own in access.keys
        if is_public(own.key)
    }
    limits[admin_key] = "" if access.shared else _ON_THIS_SERVER
    lines = [_ADMIN.format(permits=permits, limit=limit, key=key) for key, limit in limits.items() if permits]
    return "".join([*lines, *(_NODE.format(**grant._asdict()) for grant in grants)])


def admins(text: str) -> set[str]:
    """The keys in a rendered file that reach nodes from other machines, or did until their end."""
    lines = (line for line in text.splitlines() if 'permitopen="127.' in line and _ON_THIS_SERVER not in line)
    return {line.partition(" ")[2] for line in lines}


def listeners(text: str) -> set[tuple[int, str]]:
    """Each port in a rendered file, with the key that may listen on it."""
    return {(int(port), key) for port, key in re.findall(r'permitlisten="127\.0\.0\.1:(\d+)" (\S+ \S+)', text)}
