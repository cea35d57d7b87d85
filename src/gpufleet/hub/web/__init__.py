"""The hub's web pages. They are rendered here, work without script, and call what the REST routes call."""

from fastapi import APIRouter, Depends

from ..auth.browser import RecentSessions, admin
from . import (
    assets,
    capacity,
    changes,
    my_nodes,
    node,
    node_actions,
    node_config,
    operations,
    pools,
    reservations,
    sign_in,
    tokens,
)
from .failures import failure, wants_page

_for_admins = APIRouter(dependencies=[Depends(admin)])
for _area in (capacity, node, node_config, node_actions, operations, reservations, pools):
    _for_admins.include_router(_area.router)

ROUTERS: list[APIRouter] = [assets.router, sign_in.router, changes.router, my_nodes.router, tokens.router, _for_admins]
__all__ = ["ROUTERS", "RecentSessions", "failure", "wants_page"]
