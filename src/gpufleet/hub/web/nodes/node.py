"""A node's details, and what its menu offers."""

from typing import Any
from urllib.parse import quote

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import NodeDetail
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.rows import NodeRow
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import reprovision
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import card_states, holds, status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnels import Reports
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import SERVER_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity, operations
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi import APIRouter, Request, Response

from ...auth import PageContext
from ...cache import Cache
from ...cache.access import TheCache
from ..rendering import page, with_query

router = APIRouter()
_RECENT = 10


def address(row: NodeRow) -> str:
    return with_query(f"/nodes/{quote(row['name'], safe='')}", cluster=row["cluster"] != MAIN and row["cluster"])


def obstacles(cache: Cache, row: NodeRow) -> dict[str, str]:
    """For each action, why it cannot be done, or an empty text."""
    detail = cache.node(MAIN, row["name"]) if row["cluster"] == MAIN else None
    if not detail:
        return dict.fromkeys(("config", "reprovision", "delete"), "This hub only reads that cluster.")
    node = detail["node"]
    in_vms = len(passthrough_states.in_vfio(node or {}))
    is_server = node and SERVER_LABEL in node["metadata"]["labels"]
    return {
        "config": "" if row["physical_gpus"] > in_vms else "It has reported no card that containers can use.",
        "reprovision": reprovision.obstacle(detail["registration"], node),
        "delete": "It is a server. Deleting one needs the admin kubeconfig." if is_server else "",
    }


@router.get("/nodes/{name}")
def details(name: str, request: Request, ctx: PageContext, cache: TheCache, cluster: str = MAIN) -> Response:
    detail = capacity.read_node(ctx, cluster, name, wait=False)
    node = detail["node"] or {"metadata": {}}
    units = card_states.units(node)
    state = next(each for each in cache.clusters() if each["name"] == cluster)
    # While the cluster does not answer, what the cache has is still worth showing.
    asked = _asked(ctx, name, detail) if cluster == MAIN and not state["stale"] else None
    return page(
        request,
        "node",
        row=detail["row"],
        cluster=state,
        asked=asked,
        labels=node["metadata"].get("labels") or {},
        system=node.get("status", {}).get("nodeInfo") or {},
        registration=(detail["registration"] or {}).get("spec"),
        joined=bool(detail["node"]),
        cards=card_states.read(node),
        unavailable=detail["unavailable"],
        sharing=card_states.sharing(node),
        passthrough=passthrough_states.read(node),
        holds=holds.read(node),
        work=[
            {**pod, "name": pod["vm"] or pod["name"], "gpus": sum(pod["requests"].values())}
            | {"unit": units.get(f"{pod['namespace']}/{pod['name']}", "GPU")}
            for pod in detail["pods"]
        ],
        obstacles=obstacles(cache, detail["row"]),
    )


def _asked(ctx: Context, name: str, detail: NodeDetail) -> dict[str, Any]:
    silent = detail["node"] if detail["row"]["status_reason"] == status.SILENT else None
    return {
        "silence": silent and status.silence(silent, status.read_lease(ctx.api, name))[0],
        "tunnel": Reports.read(ctx.api).state(detail["registration"]),
        "events": capacity.list_events(ctx, name)[:_RECENT],
        "operations": operations.listing(ctx, node=name)[:_RECENT],
    }
