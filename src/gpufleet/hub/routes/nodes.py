"""The status of nodes, and holds on them."""

from functools import partial
from typing import Annotated, Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.holds.node_actions import Direct
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import NODE, Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.service import registrations
from fastapi import APIRouter, Depends, Request

from ..auth.bearer import TheCaller, TheNode, TheStore, context
from .shapes import Asked

router = APIRouter(tags=["nodes"])
Answer = dict[str, Any]


class Pause(Asked):
    reason: str = ""
    dry_run: bool = False


class Resume(Asked):
    holder: str | None = None
    dry_run: bool = False


class Evict(Asked):
    stop_vms: bool = False


def acting_for(request: Request, store: Store, caller: Principal) -> Direct:
    holder = holds.ADMIN if caller.is_admin else holds.OWNER
    by = "" if caller.role == NODE else caller.name
    return Direct(request.app.state.rest, (holder, by), log=partial(store.audit, caller))


async def _nodes(request: Request, store: TheStore, caller: TheCaller) -> Direct:
    return acting_for(request, store, caller)


TheNodes = Annotated[Direct, Depends(_nodes)]


@router.get("/nodes", response_model=list[Answer])
def list_nodes(nodes: TheNodes, request: Request, caller: TheCaller) -> Any:
    """The status of each node that the caller may see."""
    visible = {each["name"] for each in registrations.listing(context(request, caller))}
    return [node for node in nodes.all() if caller.is_admin or node["name"] in visible]


@router.get("/nodes/{name}", response_model=Answer)
def read_node(node: TheNode, nodes: TheNodes) -> Any:
    """The node's status with its reason, holds, cards, work and tunnel."""
    return nodes.status(node.name)


@router.post("/nodes/{name}/pause", response_model=Answer)
def pause(node: TheNode, nodes: TheNodes, body: Pause | None = None) -> Any:
    """Place the caller's hold: `admin` for an admin, and `owner` for the owner or the node itself."""
    body = body or Pause()
    return nodes.pause(node.name, body.reason, body.dry_run)


@router.post("/nodes/{name}/resume", response_model=Answer)
def resume(node: TheNode, nodes: TheNodes, body: Resume | None = None) -> Any:
    """Lift the caller's hold. An admin may name another."""
    body = body or Resume()
    return nodes.resume(node.name, body.holder, body.dry_run)


@router.post("/nodes/{name}/evict", response_model=list[Answer])
def evict(node: TheNode, nodes: TheNodes, body: Evict | None = None) -> Any:
    """Ask once for the eviction of all work, and list it. Repeat until none is left. It needs the caller's hold."""
    return nodes.evict(node.name, (body or Evict()).stop_vms)
