"""Re-provision and Delete."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import reprovision
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import volumes
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain
from ansible_collections.gpufleet.core.plugins.module_utils.service import removal
from fastapi import APIRouter, Request, Response

from ..auth import PageContext
from ..auth.browser import TheFields
from ..cache import Cache
from ..cache.access import TheCache
from . import node, operations
from .failures import refused
from .rendering import go, local, page

router = APIRouter()


@router.get("/nodes/{name}/reprovision")
def reprovision_form(name: str, request: Request, cache: TheCache, back: str = "") -> Response:
    return _form(request, cache, "reprovision", name, back)


@router.post("/nodes/{name}/reprovision")
def start_reprovision(name: str, request: Request, cache: TheCache, fields: TheFields) -> Response:
    consents = {consent: True for consent in ("allow_reboot", "stop_vms") if fields.one(consent)}
    try:
        return operations.start(request, "reprovision", name, consents)
    except FleetError as error:
        return _form(request, cache, "reprovision", name, fields.one("back"), **refused(error))


@router.get("/nodes/{name}/delete")
def delete_form(name: str, request: Request, cache: TheCache, back: str = "") -> Response:
    return _form(request, cache, "delete", name, back)


@router.post("/nodes/{name}/delete")
def delete(name: str, request: Request, ctx: PageContext, cache: TheCache, fields: TheFields) -> Response:
    try:
        fields.confirm(name)
        changed = removal.remove_node(ctx, name)["changed"]
    except FleetError as error:
        return _form(request, cache, "delete", name, fields.one("back"), **refused(error))
    back = fields.one("back")
    note = f"{name} is deleted." if changed else f"{name} was gone already."
    return go(request, local(back, "/capacity") if back.startswith("/capacity") else "/capacity", note)


def _form(request: Request, cache: Cache, action: str, name: str, back: str, **failure: Any) -> Response:
    detail = node.find(cache, name)
    listed = request.app.state.rest.request("GET", "/api/v1/persistentvolumes")["items"] if action == "delete" else []
    return page(
        request,
        f"node_{action}",
        row=detail["row"],
        back=local(back, node.address(detail["row"])),
        obstacle=node.obstacles(cache, detail["row"])[action],
        lent=(detail["registration"] or {}).get("spec", {}).get("lent"),
        work=drain.list_work(request.app.state.rest, name),
        volumes=[volumes.describe(volume) for volume in volumes.on_node(listed, name)],
        warning=reprovision.WARNING,
        **failure,
    )
