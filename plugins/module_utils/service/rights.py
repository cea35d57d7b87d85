"""Who may do what."""

from enum import Enum

from ..base.errors import Denied
from ..cluster.principal import ADMIN, MEMBER, NODE, OWNER, TOKEN, VIEWER, with_article


class Scope(Enum):
    """OWN is a user's own things and pools, or a node's own registration. What is another's reads as missing."""

    ANY = "any"
    OWN = "own"


ANY, OWN = Scope.ANY, Scope.OWN

_EVERY_USER = {
    "hub.read": ANY,
    "links.create": OWN,
    "keys.revoke": OWN,
    "account.use": OWN,
    "registrations.change": OWN,
    "nodes.read": OWN,
    "nodes.hold": OWN,
    "nodes.delete": OWN,
    "pools.read": OWN,
    "data.use": OWN,
    "jobs.read": OWN,
    "jobs.run": OWN,
    "vms.read": OWN,
    "vms.run": OWN,
    "usage.read": OWN,
}

# A role may not do what its row leaves out.
RIGHTS: dict[str, dict[str, Scope]] = {
    ADMIN: {
        "hub.read": ANY,
        "links.create": ANY,
        "users.manage": ANY,
        "audit.read": ANY,
        "keys.revoke": ANY,
        "account.use": OWN,
        "tokens.manage": ANY,
        "directory.read": ANY,
        "registrations.change": ANY,
        "registrations.set_keys": ANY,
        "nodes.read": ANY,
        "nodes.hold": ANY,
        "nodes.override": ANY,
        "nodes.delete": ANY,
        "nodes.operate": ANY,
        "operations.read": ANY,
        "capacity.read": ANY,
        "clusters.manage": ANY,
        "sharing.read": ANY,
        "sharing.change": ANY,
        "pools.read": ANY,
        "pools.change": ANY,
        "data.use": ANY,
        "jobs.read": ANY,
        "jobs.run": ANY,
        "vms.read": ANY,
        "vms.run": ANY,
        "reservations.read": ANY,
        "reservations.change": ANY,
        "taint.change": ANY,
        "usage.read": ANY,
        "monitoring.read": ANY,
    },
    VIEWER: {
        **_EVERY_USER,
        "nodes.read": ANY,
        "operations.read": ANY,
        "capacity.read": ANY,
        "sharing.read": ANY,
        "pools.read": ANY,
        "reservations.read": ANY,
        "usage.read": ANY,
        "monitoring.read": ANY,
    },
    # Whoever joins a machine can read the work that lands on it, so the others need an admin's token for that.
    OWNER: {**_EVERY_USER, "tokens.manage": OWN},
    MEMBER: _EVERY_USER,
    NODE: {
        "hub.read": ANY,
        "registrations.change": OWN,
        "registrations.set_keys": OWN,
        "nodes.read": OWN,
        "nodes.hold": OWN,
        "nodes.delete": OWN,
    },
    TOKEN: {"registrations.create": OWN},
}


def forbidden(action: str, scope: Scope = OWN) -> Denied:
    """Names the roles that may, as far as `scope`."""
    roles = [role for role, row in RIGHTS.items() if row.get(action) in (ANY, scope)]
    who = " or ".join(map(with_article, roles))
    return Denied(403, "forbidden", f"Only {who} may do that. Log in as one.")
