"""A VM as its user is told of it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, TypedDict

from ...base.durations import roughly
from ...base.values import printable
from ..queue.demand import Wait
from ..workloads.stored import stamp
from ..workloads.views import unplanned
from . import guest, record
from .record import Vm

# In seconds before a rental's end.
WARNINGS = (3600, 600, 120)


class VmView(TypedDict):
    """`state` is waiting, starting, running, stopping, stopped or deleting, and `message` says why.

    `node` has its disk, or is to. `ends` is empty unless it runs, and `kept_until` unless it is stopped.
    """

    pool: str
    name: str
    user: str
    state: str
    message: str
    place: int | None
    node: str
    lent: bool
    gpus: str
    cpus: int
    memory_mib: int
    disk_mib: int
    image: str
    created: str
    rental_seconds: int
    started: str
    ends: str
    kept_until: str
    login: str
    host_key: str
    options: dict[str, Any]


def view(vm: Vm, queue: Mapping[str, Wait]) -> VmView:
    state, options, attempt = vm.state, vm.options, vm.attempt
    wait = queue.get(vm.queue_key) if state == record.WAITING else None
    return VmView(
        pool=vm.pool,
        name=vm.name,
        user=vm.spec.get("user", ""),
        state=state,
        message=printable(wait.reason if wait else _message(vm, queue)),
        place=wait.place if wait else None,
        node=attempt["node"] if attempt else vm.status.get("disk", ""),
        lent=bool(attempt and attempt["lent"]),
        gpus=printable(f"{options.gpu} {options.model}".strip()),
        cpus=options.cpu,
        memory_mib=options.memory,
        disk_mib=options.disk,
        image=options.image,
        created=stamp(vm.spec["submitted"]),
        rental_seconds=vm.rental["seconds"],
        started=stamp(attempt.get("started")) if attempt and vm.ends else "",
        ends=stamp(vm.ends),
        kept_until=stamp(vm.status.get("keptUntil")) if state == record.STOPPED else "",
        login=guest.LOGIN,
        host_key=vm.spec["hostKey"],
        options=vm.spec["options"],
    )


def size(mebibytes: int) -> str:
    return f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"


def how_to_extend(name: str) -> str:
    return f"`gpufleet vm extend {name} --hours 2` adds to it."


def _message(vm: Vm, queue: Mapping[str, Wait]) -> str:
    state, attempt = vm.state, vm.attempt
    if vm.ends and (left := vm.ends - time.time()) <= WARNINGS[0]:
        return f"Its rental ends in {roughly(left) or 'under a minute'}. {how_to_extend(vm.name)}"
    if state == record.WAITING:
        return attempt.get("stopping", "") if attempt else unplanned(vm.rental["asked"], queue)
    if state == record.STOPPING:
        return attempt.get("stopping", "") if attempt else ""
    return vm.status.get("message", "") if state in (record.STARTING, record.STOPPED) else ""
