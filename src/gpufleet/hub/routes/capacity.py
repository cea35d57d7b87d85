"""The capacity numbers, from the watch cache."""

from typing import Annotated, Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import metrics, tables
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import Report
from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from ..auth.bearer import admin
from ..cache.access import TheCache

router = APIRouter(tags=["capacity"], dependencies=[Depends(admin)])
# Only a hub that has just started has to wait.
_LOADING_SECONDS = 10
Size = Annotated[int, Query(ge=1, le=tables.LARGEST_PAGE)]
Page = Annotated[int, Query(ge=1)]


class Csv(PlainTextResponse):
    media_type = "text/csv"


def _report(cache: TheCache, cluster: Annotated[str, Query(description="Without it, all.")] = "") -> Report:
    cache.loaded(_LOADING_SECONDS)
    return cache.report(cluster)


TheReport = Annotated[Report, Depends(_report)]


def _nodes(
    report: TheReport,
    search: Annotated[str, Query(description="Words in the name, IP address, product or status.")] = "",
    sort: Annotated[str, Query(description="A field, after `-` for the greatest first.")] = "",
    status: str = "",
    product: str = "",
    type: str = "",
    available: Annotated[bool, Query(description="Only those with something available.")] = False,
) -> list[Any]:
    filters = {"status": status, "product": product, "type": type, "available": available}
    return tables.NODES.select(report["nodes"], search, sort, **filters)


def _resources(
    report: TheReport, search: str = "", sort: str = "", kind: str = "", type: str = "", available: bool = False
) -> list[Any]:
    return tables.RESOURCES.select(report["resources"], search, sort, kind=kind, type=type, available=available)


TheNodes = Annotated[list[Any], Depends(_nodes)]
TheResources = Annotated[list[Any], Depends(_resources)]


# These make their own responses: FastAPI's encoder would take longer than all the rest.
@router.get("/capacity")
def read_capacity(report: TheReport) -> JSONResponse:
    """Every row of both tables, and whether each cluster's numbers are current."""
    return JSONResponse(report)


@router.get("/capacity/nodes")
def list_node_capacity(report: TheReport, rows: TheNodes, page: Page = 1, size: Size = 25) -> JSONResponse:
    return JSONResponse({**tables.paged(rows, page, size), "clusters": report["clusters"]})


@router.get("/capacity/resources")
def list_resources(report: TheReport, rows: TheResources, page: Page = 1, size: Size = 25) -> JSONResponse:
    return JSONResponse({**tables.paged(rows, page, size), "clusters": report["clusters"]})


@router.get("/capacity/nodes.csv", response_class=Csv)
def export_nodes(rows: TheNodes) -> Response:
    return Csv(tables.NODES.csv(rows), headers={"Content-Disposition": 'attachment; filename="nodes.csv"'})


@router.get("/capacity/resources.csv", response_class=Csv)
def export_resources(rows: TheResources) -> Response:
    return Csv(tables.RESOURCES.csv(rows), headers={"Content-Disposition": 'attachment; filename="resources.csv"'})


@router.get("/capacity/nodes/{cluster}/{name}")
def read_node_capacity(cluster: str, name: str, cache: TheCache) -> JSONResponse:
    """The node's row, what concerns GPUs of its Node, and the pods that hold them."""
    cache.loaded(_LOADING_SECONDS)
    if detail := cache.node(cluster, name):
        return JSONResponse(detail)
    raise Denied(404, "no_such_node", "That cluster has no GPU node of this name. `gpufleet capacity` shows the names.")


@router.get("/clusters")
def list_clusters(report: TheReport) -> JSONResponse:
    return JSONResponse(report["clusters"])


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(report: TheReport) -> Response:
    """The numbers for Prometheus."""
    return Response(metrics.render(report), media_type=metrics.CONTENT_TYPE)
