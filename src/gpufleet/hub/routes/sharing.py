"""Time-slicing and MIG. A node's own choice is changed by the operation `configure`."""

from functools import partial
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import changes, nodes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.wishes import NodeWish
from fastapi import APIRouter, Request

from ..auth.bearer import TheAdmin, TheNode, TheStore
from .shapes import Asked

router = APIRouter(tags=["sharing"])
Answer = dict[str, Any]


class FleetChange(Asked):
    time_slicing_configs: dict[str, Any] | None = None
    mig_configs: dict[str, Any] | None = None
    default_time_slicing: str | int | None = None
    default_mig: str | None = None
    mig_strategy: str | None = None
    mig_evict: bool | None = None


@router.get("/sharing", response_model=Answer)
def read_sharing(request: Request, _: TheAdmin) -> Any:
    """The named configurations, the defaults, and what each node with cards advertises."""
    return changes.overview(request.app.state.rest)


@router.patch("/sharing", response_model=Answer)
def change_sharing(
    body: FleetChange, request: Request, store: TheStore, caller: TheAdmin, dry_run: bool = False
) -> Any:
    """What is left out stays, and `absent` removes a configuration. `affected` lists the nodes that follow."""
    return changes.change_fleet(request.app.state.rest, body.model_dump(), dry_run, partial(store.audit, caller))


@router.get("/nodes/{name}/sharing", response_model=Answer)
def read_node_sharing(request: Request, _: TheAdmin, node: TheNode) -> Any:
    """As `/sharing`, with this node alone."""
    return changes.overview(request.app.state.rest, node.name)


@router.get("/nodes/{name}/sharing/preview", response_model=Answer)
def preview_sharing(
    request: Request, _: TheAdmin, node: TheNode, time_slicing: str | None = None, mig: str | None = None
) -> Any:
    """What the node would advertise with these choices. An empty name stands for the fleet's default."""
    wish = NodeWish.of(node.name, time_slicing, mig)
    return changes.describe(nodes.choose(request.app.state.rest, node.name, wish.slicing, wish.mig, dry_run=True))
