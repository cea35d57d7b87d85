"""Members' VMs. A use case stores what is asked, and the leading worker sees to it."""

from __future__ import annotations

import base64
import secrets as randomness
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypedDict

from ...base.durations import span
from ...base.errors import Denied, FleetError
from ...base.values import as_count
from ...cluster.queue import limits
from ...cluster.store import retrying
from ...cluster.vms import guest, record, room, streams, views
from ...cluster.vms.options import LONGEST_RENTAL, USUAL_HOURS, Options, named, rental, vm_name
from ...cluster.vms.record import Rental, Vm
from ...cluster.vms.views import VmView
from ...cluster.workloads import secrets, waits
from ...kube.errors import Conflict
from ...kube.paths import collection, member, path_of
from ...kube.streams import Stream
from ..core import Context, streaming, use_case
from .membership import as_member, pool_for, pools_for, require_member, visible


class Changed(TypedDict):
    changed: bool
    vm: VmView


class Created(Changed):
    """`on_lent` is never, maybe or only: whether the nodes that could run it are lent machines."""

    on_lent: str


class ConsoleLogin(TypedDict):
    login: str
    password: str


@use_case("vms.run", "PUT /pools/{pool}/vms/{name}", query=("dry_run",))
def create(
    ctx: Context,
    pool: str,
    name: str,
    options: dict[str, Any],
    hours: float | str = USUAL_HOURS,
    startup_script: str = "",
    cloud_init: str = "",
    dry_run: bool = False,
) -> Created:
    """Queue a VM. The script and cloud-init's YAML are kept in a Secret, and run at its first boot.

    The same request again changes nothing, so one whose answer was lost can be repeated.
    """
    pool_for(ctx, pool, "vms.run")
    require_member(ctx, pool)
    name, given, setup = vm_name(name), named(options), guest.Setup.read(startup_script, cloud_init)
    asked, seconds = Options.read(given), rental(hours)
    spec = {"user": ctx.principal.user.name if ctx.principal.user else "", "options": given, "setup": setup.digest}
    if found := ctx.api.get(Vm.collection(pool), name):
        return _again(ctx, Vm(found), spec)
    if never := limits.why_never(ctx.api, pool, asked.need(), False):
        raise Denied(422, "impossible", f"{never} Nothing was created.")
    boot, secret = guest.first_boot(asked, setup), f"vm-{name}-{randomness.token_hex(4)}"
    first = Rental(number=1, seconds=seconds, asked=time.time(), stop=False)
    more = {"secret": secret, "hostKey": boot.host_key, "rental": first, "submitted": first["asked"]}
    made = Vm(Vm.wanted(pool, name, spec | more))
    others = [Vm(each) for each in ctx.api.each(Vm.collection(pool))]
    as_member(ctx, pool, lambda api: room.require(api, made, others))
    if not dry_run:
        as_member(ctx, pool, lambda api: api.apply(secrets.wanted(pool, secret, boot.secret, record.SECRET_LABEL)))
        try:
            made = Vm(ctx.api.create(made.stored))
        except Conflict:
            return _again(ctx, _find(ctx, pool, name, "vms.run"), spec)
        # The worker removes a Secret that no VM names, but only after some minutes.
        with suppress(FleetError):
            owned = {"metadata": {"ownerReferences": [made.as_owner]}}
            as_member(ctx, pool, lambda api: api.patch(member(_secrets(pool), secret), owned))
    return Created(changed=True, vm=views.view(made, {}), on_lent=_on_lent(ctx, made))


@use_case("vms.read", "GET /vms")
def listing(ctx: Context, pool: str = "") -> list[VmView]:
    """Newest first, of one pool or of all that the caller may see."""
    pools = pools_for(ctx, pool, "vms.read")
    found, queue = [Vm(each) for name in pools for each in ctx.api.each(Vm.collection(name))], waits.read(ctx.api)
    return [views.view(vm, queue) for vm in sorted(found, key=lambda vm: -vm.spec["submitted"])]


@use_case("vms.read", "GET /pools/{pool}/vms/{name}")
def read(ctx: Context, pool: str, name: str) -> VmView:
    """A VM, with the host key that its sshd has."""
    return _view(ctx, _find(ctx, pool, name, "vms.read"))


@use_case("vms.run", "POST /pools/{pool}/vms/{name}/stop")
def stop(ctx: Context, pool: str, name: str) -> Changed:
    """End the rental. The guest is shut down, its cards are freed, and its disk is kept."""

    def change(vm: Vm) -> Rental | None:
        return None if vm.is_over or vm.rental["stop"] else {**vm.rental, "stop": True}

    return _change(ctx, pool, name, change)


@use_case("vms.run", "POST /pools/{pool}/vms/{name}/start")
def start(ctx: Context, pool: str, name: str, hours: float | str | None = None) -> Changed:
    """Queue a stopped VM for a new rental, by default as long as its last."""
    seconds = None if hours is None else rental(hours)

    def change(vm: Vm) -> Rental | None:
        if vm.state not in record.OFF:
            return None
        if never := limits.why_never(ctx.api, pool, vm.options.need(vm.status.get("disk", "")), False):
            raise Denied(422, "impossible", f"{never} Nothing was changed.")
        length = seconds or min(vm.rental["seconds"], LONGEST_RENTAL)
        return Rental(number=vm.rental["number"] + 1, seconds=length, asked=time.time(), stop=False)

    return _change(ctx, pool, name, change)


@use_case("vms.run", "POST /pools/{pool}/vms/{name}/extend")
def extend(ctx: Context, pool: str, name: str, hours: float | str) -> Changed:
    """Add so many hours to the rental."""
    seconds = rental(hours)

    def change(vm: Vm) -> Rental:
        if vm.state in record.OFF:
            raise Denied(409, "stopped", f"The rental of {name} is over. `gpufleet vm start {name}` begins another.")
        left = vm.ends - time.time() if vm.ends else vm.rental["seconds"]
        if left + seconds > LONGEST_RENTAL:
            most = span(int(max(LONGEST_RENTAL - left, 0)) // 60 * 60)
            raise Denied(422, "too_long", f"A rental ends at most {span(LONGEST_RENTAL)} ahead. Add up to {most}.")
        return {**vm.rental, "seconds": vm.rental["seconds"] + seconds}

    return _change(ctx, pool, name, change)


@use_case("vms.run", "DELETE /pools/{pool}/vms/{name}")
def delete(ctx: Context, pool: str, name: str) -> None:
    """Shut a VM down, and delete it with its disk. Its state is `deleting` until all of it has gone."""
    vm = _find(ctx, pool, name, "vms.run")
    ctx.api.delete(path_of(vm.stored), options={"preconditions": {"uid": vm.uid}, "propagationPolicy": "Foreground"})


@use_case("vms.run", "GET /pools/{pool}/vms/{name}/console-login")
def console_login(ctx: Context, pool: str, name: str) -> ConsoleLogin:
    """The password that the VM was given for its console. sshd does not take it."""
    vm = _find(ctx, pool, name, "vms.run")
    found = as_member(ctx, pool, lambda api: api.get(_secrets(pool), vm.spec["secret"])) or {}
    password = base64.b64decode(found.get("data", {}).get("password", "")).decode(errors="replace")
    return ConsoleLogin(login=guest.LOGIN, password=password)


@streaming("vms.run", "/pools/{pool}/vms/{name}/console", streams.PLAIN)
def console(ctx: Context, pool: str, name: str) -> Stream:
    """The serial port, as plain bytes. It ends the connection that was open."""
    _require_running(ctx, pool, name)
    stream = as_member(ctx, pool, lambda api: streams.console(api, pool, name))
    ctx.audit("vms.console", f"{pool}/{name}")
    return stream


@streaming("vms.run", "/pools/{pool}/vms/{name}/port-forward", streams.PLAIN)
def forward(ctx: Context, pool: str, name: str, port: int) -> Stream:
    """One connection to a port of the guest, as plain bytes."""
    as_count(port, "The port", 1, 65535)
    _require_running(ctx, pool, name)
    return as_member(ctx, pool, lambda api: streams.forward(api, pool, name, port))


def no_such_vm(name: str) -> Denied:
    return Denied(404, "not_found", f"There is no VM {name[:80]!r} that you may see. See `gpufleet vm list`.")


def not_running(vm: VmView) -> Denied:
    fix = f"`gpufleet vm start {vm['name']}` starts it." * (vm["state"] in record.OFF)
    return Denied(409, "not_running", " ".join(filter(None, [f"{vm['name']} is {vm['state']}.", vm["message"], fix])))


def _find(ctx: Context, pool: str, name: str, action: str) -> Vm:
    if found := visible(ctx, pool, action, Vm.collection(pool), name):
        return Vm(found)
    raise no_such_vm(name)


def _view(ctx: Context, vm: Vm) -> VmView:
    return views.view(vm, waits.read(ctx.api) if vm.state == record.WAITING else {})


def _change(ctx: Context, pool: str, name: str, change: Callable[[Vm], Rental | None]) -> Changed:
    """Only as the record was read, so that neither an extension nor the worker's end of a rental is lost."""

    def attempt() -> Changed:
        vm = _find(ctx, pool, name, "vms.run")
        if vm.is_deleted:
            raise Denied(409, "deleting", f"{name} is being deleted.")
        if changed := change(vm):
            patch = {"metadata": {"resourceVersion": str(vm.revision)}, "spec": {"rental": changed}}
            vm = Vm(ctx.api.patch(path_of(vm.stored), patch))
        return Changed(changed=bool(changed), vm=_view(ctx, vm))

    return retrying(attempt)


def _again(ctx: Context, vm: Vm, spec: dict[str, Any]) -> Created:
    same = (vm.spec.get("user"), vm.options, vm.spec["setup"]) == (
        spec["user"],
        Options.read(spec["options"]),
        spec["setup"],
    )
    if vm.is_deleted or not same:
        fix = "It is being deleted: try again shortly." if vm.is_deleted else "Choose another name, or delete that one."
        raise Denied(409, "exists", f"The pool {vm.pool} has another VM called {vm.name}. {fix}")
    return Created(changed=False, vm=_view(ctx, vm), on_lent=_on_lent(ctx, vm))


def _on_lent(ctx: Context, vm: Vm) -> str:
    found = limits.lending(ctx.api, vm.options.need(vm.status.get("disk", "")))
    return "never" if True not in found else "maybe" if False in found else "only"


def _require_running(ctx: Context, pool: str, name: str) -> None:
    """One that is being shut down can still be watched."""
    vm = _find(ctx, pool, name, "vms.run")
    if not (vm.attempt and "started" in vm.attempt):
        raise not_running(_view(ctx, vm))


def _secrets(pool: str) -> str:
    return collection("v1", "Secret", pool)
