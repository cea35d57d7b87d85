"""One router for each area."""

from fastapi import APIRouter

from . import (
    capacity,
    installer,
    links,
    nodes,
    operations,
    pools,
    registrations,
    reservations,
    sharing,
    tokens,
    tunnels,
    users,
)

# Served below /api/v1.
API: list[APIRouter] = [
    users.router,
    links.router,
    tokens.router,
    registrations.router,
    nodes.router,
    operations.router,
    tunnels.router,
    capacity.router,
    sharing.router,
    reservations.router,
    pools.router,
]
# Served at the root.
PAGES: list[APIRouter] = [installer.router]
