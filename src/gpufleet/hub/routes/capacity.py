"""The capacity numbers as CSV, and for Prometheus."""

from typing import Annotated

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import metrics, tables
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.prometheus import CONTENT_TYPE
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from ..auth import allowed

router = APIRouter(tags=["capacity"])
Reader = Annotated[Context, allowed("capacity.read")]


class Csv(PlainTextResponse):
    media_type = "text/csv"


@router.get("/capacity/nodes.csv", response_class=Csv)
def export_nodes(
    ctx: Reader,
    cluster: str = "",
    search: str = "",
    sort: str = "",
    status: str = "",
    product: str = "",
    type: str = "",
    available: bool = False,
) -> Response:
    filters = {"status": status, "product": product, "type": type, "available": available}
    rows = tables.NODES.select(capacity.read(ctx, cluster)["nodes"], search, sort, **filters)
    return Csv(tables.NODES.csv(rows), headers={"Content-Disposition": 'attachment; filename="nodes.csv"'})


@router.get("/capacity/resources.csv", response_class=Csv)
def export_resources(
    ctx: Reader,
    cluster: str = "",
    search: str = "",
    sort: str = "",
    kind: str = "",
    type: str = "",
    available: bool = False,
) -> Response:
    found = capacity.read(ctx, cluster)["resources"]
    rows = tables.RESOURCES.select(found, search, sort, kind=kind, type=type, available=available)
    return Csv(tables.RESOURCES.csv(rows), headers={"Content-Disposition": 'attachment; filename="resources.csv"'})


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(ctx: Reader, cluster: str = "") -> Response:
    """The numbers for Prometheus."""
    return Response(metrics.render(capacity.read(ctx, cluster)), media_type=CONTENT_TYPE)
