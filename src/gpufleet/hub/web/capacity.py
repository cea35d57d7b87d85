"""GPU Capacity. It is made from the cache alone, and its whole view is in its address."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import tables
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN, Report
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.rows import (
    STATUSES,
    NodeRow,
    describe_count,
)
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity
from fastapi import APIRouter, Request, Response

from ..auth import PageContext
from ..cache.access import TheCache
from . import attention, wording
from .nodes import node
from .paging import Pager
from .rendering import download, page, with_query

router = APIRouter()
# Those that start with r, and `kind`, are the resource table's.
_VIEW = ("cluster", "search", "status", "product", "available", "sort", "page", "size")
_VIEW_OF_RESOURCES = ("rsearch", "kind", "ravailable", "rsort", "rpage")
_KINDS = {
    "": "Any kind",
    "full": "Whole cards",
    "slice": "Slices",
    "mig": "MIG",
    "vm": "VM cards",
    "unknown": "Unknown kind",
}
_SIZES = {"10": 10, "": 25, "50": 50, "100": 100}
_RESOURCES_ON_A_PAGE = 10
View = dict[str, str]


class Shown(NamedTuple):
    columns: Mapping[str, str]
    rows: Sequence[Any]
    pager: Pager
    everything: int


@router.get("/capacity")
def overview(request: Request, ctx: PageContext, cache: TheCache) -> Response:
    view = _view(request)
    report, clusters = capacity.read(ctx, view["cluster"], wait=False), cache.clusters()
    nodes, resources = _nodes(report, view), _resources(report, view)
    node_pager = Pager.of(view["page"], _SIZES.get(view["size"], _SIZES[""]), len(nodes))
    resource_pager = Pager.of(view["rpage"], _RESOURCES_ON_A_PAGE, len(resources))
    products = sorted({model for row in report["nodes"] for model in row["models"]} | {view["product"]})
    return page(
        request,
        "capacity",
        view=view,
        link=lambda path="/capacity", **changes: with_query(path, **view | changes),
        clusters=clusters,
        pressing=attention.pressing(ctx, cache),
        advice=cache.advice() if ctx.may("nodes.operate") and view["cluster"] in ("", MAIN) else [],
        warnings=report["warnings"],
        stale={cluster["name"] for cluster in clusters if cluster["stale"]},
        totals=_totals(report["nodes"]),
        nodes=Shown(tables.NODES.columns, node_pager.cut(nodes), node_pager, len(report["nodes"])),
        resources=Shown(
            tables.RESOURCES.columns, resource_pager.cut(resources), resource_pager, len(report["resources"])
        ),
        kinds=_KINDS,
        sizes=_SIZES,
        statuses={"": "Any status"} | {status: status for status in STATUSES.values()},
        products={"": "Any product"} | {product: wording.product(product) for product in products if product},
        node_address=node.address,
        obstacles=partial(node.obstacles, cache),
    )


@router.get("/capacity/nodes.csv")
def nodes_csv(request: Request, ctx: PageContext) -> Response:
    view = _view(request)
    return download("nodes", tables.NODES.csv(_nodes(capacity.read(ctx, view["cluster"], wait=False), view)))


@router.get("/capacity/resources.csv")
def resources_csv(request: Request, ctx: PageContext) -> Response:
    view = _view(request)
    return download(
        "resources", tables.RESOURCES.csv(_resources(capacity.read(ctx, view["cluster"], wait=False), view))
    )


def _view(request: Request) -> View:
    return {name: request.query_params.get(name, "").strip()[:200] for name in (*_VIEW, *_VIEW_OF_RESOURCES)}


def _nodes(report: Report, view: View) -> list[Any]:
    return tables.NODES.select(
        report["nodes"],
        search=view["search"],
        sort=view["sort"],
        status=view["status"],
        product=view["product"],
        available=bool(view["available"]),
    )


def _resources(report: Report, view: View) -> list[Any]:
    return tables.RESOURCES.select(
        report["resources"],
        search=view["rsearch"],
        sort=view["rsort"],
        kind=view["kind"],
        available=bool(view["ravailable"]),
    )


def _totals(rows: Sequence[NodeRow]) -> dict[str, Any]:
    reasons: Counter[str] = Counter()
    for row in rows:
        if row["reasons"]:
            reasons.update(row["reasons"])
    summed = ("total_instances", "allocated", "available", "unavailable", "overcommitted")
    plain: Sequence[Mapping[str, Any]] = rows
    sums = {key: sum(row[key] for row in plain) for key in summed}
    return {"nodes": len(rows), "physical_gpus": describe_count(rows), "reasons": reasons, **sums}
