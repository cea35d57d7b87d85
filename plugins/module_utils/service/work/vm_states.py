"""A VM as a playbook declares it."""

from __future__ import annotations

import time
from datetime import datetime
from typing import Any, NamedTuple

from ...cluster.vms import record
from ...cluster.vms.options import USUAL_HOURS, rental, vm_name
from ...cluster.vms.views import VmView
from ..core import Context
from . import finding, vm_runs, vms


class Wanted(NamedTuple):
    """The options of the module `vm`."""

    name: str
    pool: str
    state: str
    wait: bool = True
    options: dict[str, Any] | None = None
    hours: str | None = None
    hours_left: str | None = None
    startup_script: str | None = None
    cloud_init: str | None = None


def ensure(ctx: Context, wanted: Wanted) -> dict[str, Any]:
    pool, name = finding.own_pool(ctx, wanted.pool), vm_name(wanted.name)
    least = wanted.hours_left and rental(wanted.hours_left)
    before = vm = finding.if_there(lambda: vms.read(ctx, pool, name))
    waits = wanted.wait and not ctx.is_rehearsal
    if wanted.state == "absent":
        if vm:
            vms.delete(ctx, pool, name)
            if waits:
                vm_runs.await_deletion(ctx, vm)
        return _result(before, None, bool(before))
    changed = False
    if wanted.options and wanted.state != "stopped":
        setup = wanted.startup_script or "", wanted.cloud_init or ""
        made = vm_runs.create(ctx, pool, name, wanted.options, wanted.hours or USUAL_HOURS, *setup, ctx.is_rehearsal)
        vm, changed = made["vm"], made["changed"]
    if not vm:
        raise vms.no_such_vm(name)
    if before and wanted.state != "present":
        done = vms.stop(ctx, pool, name) if wanted.state == "stopped" else vms.start(ctx, pool, name, wanted.hours)
        vm, changed = done["vm"], done["changed"]
    if least and before and vm["state"] not in record.OFF and (left := _left(vm)) < least / 2:
        vm, changed = vms.extend(ctx, pool, name, f"{max(least - left, 60):.0f}s")["vm"], True
    if waits:
        vm = vm_runs.await_stop(ctx, vm) if vm["state"] in record.OFF else vm_runs.await_sshd(ctx, vm)
    return _result(before, vm, changed)


def _left(vm: VmView) -> float:
    return datetime.fromisoformat(vm["ends"]).timestamp() - time.time() if vm["ends"] else vm["rental_seconds"]


def _result(before: VmView | None, after: VmView | None, changed: bool) -> dict[str, Any]:
    def shown(vm: VmView | None) -> dict[str, Any]:
        return {"vm": vm["name"], "state": vm["state"], "seconds": vm["rental_seconds"], **vm["options"]} if vm else {}

    diff = {"diff": {"before": shown(before), "after": shown(after)}} if changed else {}
    return {"changed": changed, **({"vm": after} if after else {}), **diff}
