"""A member's VMs: the list, a form for a new one, and each VM's rental and console."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import span
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import record, views
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.options import IMAGES, USUAL_HOURS
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.views import VmView
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import job_runs, vms
from fastapi import APIRouter, Request, Response, WebSocket

from ..auth import PageContext, TheFields
from ..auth.browser import at_websocket
from ..relay import relay
from .failures import refused
from .paging import Pager
from .rendering import go, page, with_query

router, sockets = APIRouter(), APIRouter()
_ROWS = 50
_OPTIONS = ("gpu", "model", "cpu", "memory", "disk", "image", "ssh_keys")
_SWITCHES, _OTHERS = ("driver", "lent"), ("pool", "name", "hours", "startup_script", "cloud_init")
_ON_LENT = {"maybe": " It may get a lent machine.", "only": " Only lent machines can run it."}


@router.get("/vms")
def listing(request: Request, ctx: PageContext) -> Response:
    found = sorted(vms.listing(ctx), key=lambda vm: vm["state"] == record.STOPPED)
    pager = Pager.of(request.query_params.get("page"), _ROWS, len(found))
    return page(request, "vms", vms=pager.cut(found), pager=pager, link=lambda page: with_query("/vms", page=page))


@router.get("/vms/new")
def new_form(request: Request, ctx: PageContext) -> Response:
    """It offers the keys of the visitor's last VM."""
    own = (vm["options"]["ssh_keys"] for vm in vms.listing(ctx) if vm["user"] == ctx.principal.name)
    typed = {"gpu": "1", "hours": USUAL_HOURS, "disk": "64G", "image": next(iter(IMAGES)), "driver": True, "lent": True}
    return _form(request, ctx, {**typed, "ssh_keys": "\n".join(next(own, []))})


@router.post("/vms/new")
def create(request: Request, ctx: PageContext, fields: TheFields) -> Response:
    typed: dict[str, Any] = {name: fields.one(name) for name in (*_OPTIONS, *_OTHERS)}
    typed |= {name: bool(fields.one(name)) for name in _SWITCHES}
    options, name = {key: typed[key] for key in (*_OPTIONS, *_SWITCHES)}, typed["name"] or fields.one("fresh")
    # YAML's first line may be indented, and a script's last line may end a here-document.
    script, config = (fields.values.get(key, [""])[-1] for key in ("startup_script", "cloud_init"))
    try:
        done = vms.create(ctx, typed["pool"], name, options, typed["hours"], script, config)
    except FleetError as error:
        return _form(request, ctx, typed, **refused(error))
    return go(request, _address(done["vm"]), f"{done['vm']['name']} is queued.{_ON_LENT.get(done['on_lent'], '')}")


@router.get("/vms/{pool}/{name}")
def one(pool: str, name: str, request: Request, ctx: PageContext) -> Response:
    vm = vms.read(ctx, pool, name)
    return page(request, "vm", vm=vm, address=_address(vm), span=span, size=views.size)


@router.get("/vms/{pool}/{name}/console")
def console(pool: str, name: str, request: Request, ctx: PageContext) -> Response:
    vm = vms.read(ctx, pool, name)
    if vm["state"] not in (record.RUNNING, record.STOPPING):
        raise vms.not_running(vm)
    return page(request, "vm_console", vm=vm, address=_address(vm), login=vms.console_login(ctx, pool, name))


@sockets.websocket("/vms/{pool}/{name}/console")
async def console_stream(socket: WebSocket, pool: str, name: str) -> None:
    await relay(socket, at_websocket, vms.console, {"pool": pool, "name": name})


@router.get("/vms/{pool}/{name}/{action}")
def change_form(pool: str, name: str, action: str, request: Request, ctx: PageContext) -> Response:
    return _change_form(request, vms.read(ctx, pool, name), action, "")


@router.post("/vms/{pool}/{name}/{action}")
def change(pool: str, name: str, action: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    vm, hours = vms.read(ctx, pool, name), fields.one("hours")
    try:
        if action == "delete":
            fields.confirm(name)
            vms.delete(ctx, pool, name)
            return go(request, "/vms", f"{name} is being deleted.")
        if action == "stop":
            vms.stop(ctx, pool, name)
        else:
            (vms.extend if _known(action) == "extend" else vms.start)(ctx, pool, name, hours)
    except FleetError as error:
        return _change_form(request, vm, action, hours, **refused(error))
    return go(request, _address(vm))


def _form(request: Request, ctx: Context, typed: dict[str, Any], **failure: Any) -> Response:
    # The form brings its own name, so that sending it twice makes one VM.
    values, pools = {**dict.fromkeys((*_OPTIONS, *_OTHERS), ""), **typed}, {each: each for each in ctx.principal.pools}
    fresh = job_runs.fresh_name("vm")
    return page(request, "vm_form", pools=pools, fresh=fresh, typed=values, images=IMAGES, **failure)


def _change_form(request: Request, vm: VmView, action: str, hours: str, **failure: Any) -> Response:
    hours = hours or ("1" if action == "extend" else span(vm["rental_seconds"]))
    return page(request, "vm_change", vm=vm, address=_address(vm), action=_known(action), hours=hours, **failure)


def _known(action: str) -> str:
    if action not in ("stop", "start", "extend", "delete"):
        raise Denied(404, "not_found", "There is no such page.")
    return action


def _address(vm: VmView) -> str:
    return f"/vms/{vm['pool']}/{vm['name']}"
