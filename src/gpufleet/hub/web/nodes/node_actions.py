"""Re-provision and Delete."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import reprovision
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import volumes
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity, operations, removal
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi import APIRouter, Request, Response

from ...auth import PageContext
from ...auth.browser import TheFields
from ...cache import Cache
from ...cache.access import TheCache
from ..failures import refused
from ..operations import watch
from ..rendering import go, local, page
from . import node

router = APIRouter()


@router.get("/nodes/{name}/reprovision")
def reprovision_form(name: str, request: Request, ctx: PageContext, cache: TheCache, back: str = "") -> Response:
    return _form(request, ctx, cache, "reprovision", name, back)


@router.post("/nodes/{name}/reprovision")
def start_reprovision(name: str, request: Request, ctx: PageContext, cache: TheCache, fields: TheFields) -> Response:
    allow_reboot, stop_vms = bool(fields.one("allow_reboot")), bool(fields.one("stop_vms"))
    try:
        return watch(request, operations.reprovision(ctx, name, allow_reboot=allow_reboot, stop_vms=stop_vms))
    except FleetError as error:
        return _form(request, ctx, cache, "reprovision", name, fields.one("back"), **refused(error))


@router.get("/nodes/{name}/delete")
def delete_form(name: str, request: Request, ctx: PageContext, cache: TheCache, back: str = "") -> Response:
    return _form(request, ctx, cache, "delete", name, back)


@router.post("/nodes/{name}/delete")
def delete(name: str, request: Request, ctx: PageContext, cache: TheCache, fields: TheFields) -> Response:
    try:
        fields.confirm(name)
        changed = removal.remove_node(ctx, name)["changed"]
    except FleetError as error:
        return _form(request, ctx, cache, "delete", name, fields.one("back"), **refused(error))
    back = fields.one("back")
    note = f"{name} is deleted." if changed else f"{name} was gone already."
    return go(request, local(back, "/capacity") if back.startswith("/capacity") else "/capacity", note)


def _form(request: Request, ctx: Context, cache: Cache, action: str, name: str, back: str, **failure: Any) -> Response:
    detail = capacity.read_node(ctx, MAIN, name, wait=False)
    listed = ctx.api.request("GET", "/api/v1/persistentvolumes")["items"] if action == "delete" else []
    return page(
        request,
        f"node_{action}",
        row=detail["row"],
        back=local(back, node.address(detail["row"])),
        obstacle=node.obstacles(cache, detail["row"])[action],
        lent=(detail["registration"] or {}).get("spec", {}).get("lent"),
        work=drain.with_units(drain.list_work(ctx.api, name), detail["node"]),
        volumes=[volumes.describe(volume) for volume in volumes.on_node(listed, name)],
        warning=reprovision.WARNING,
        **failure,
    )
