"""The hub's web pages. They are rendered here, work without script, and call what the REST routes call."""

from ansible_collections.gpufleet.core.plugins.module_utils.service.rights import OWN
from fastapi import APIRouter

from ..auth.browser import RecentSessions, page_needs
from . import assets, attention, capacity, changes, jobs, operations, pools, reservations, usage, vms
from .accounts import my_access, my_nodes, people, sign_in, single_sign_on, tokens
from .failures import failure, wants_page
from .nodes import node, node_actions, node_config

router = APIRouter()
for _area in (assets, sign_in, single_sign_on, changes, my_nodes, my_access, usage):
    router.include_router(_area.router)
router.include_router(jobs.router, dependencies=[page_needs("jobs.read", OWN)])
router.include_router(vms.router, dependencies=[page_needs("vms.read", OWN)])
router.include_router(vms.sockets)
router.include_router(tokens.router, dependencies=[page_needs("tokens.manage", OWN)])
for _area, _action in (
    (capacity, "capacity.read"),
    (attention, "monitoring.read"),
    (node, "capacity.read"),
    (node_config, "nodes.operate"),
    (node_actions, "nodes.operate"),
    (operations, "operations.read"),
    (reservations, "reservations.read"),
    (pools, "pools.read"),
    (people, "users.manage"),
):
    router.include_router(_area.router, dependencies=[page_needs(_action)])

__all__ = ["RecentSessions", "failure", "router", "wants_page"]
