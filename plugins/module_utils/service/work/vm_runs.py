"""A VM as seen from its user's machine: finding it, and waiting for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from typing import Any

from ...base.errors import Denied, FleetError
from ...cluster.vms import guest, record
from ...cluster.vms.options import named, vm_name
from ...cluster.vms.views import VmView
from ...kube.errors import ApiError
from ...kube.streams import StreamBroken
from ..core import Session
from . import finding, vms

Told = Callable[[VmView], object]
# In seconds.
_PAUSE, _ANSWER, BOOT = 1, 20, 900
# A guest that boots may greet and yet take no login, or restart its sshd. So it must greet so many times in a row.
_STEADY = 3


def nobody(vm: VmView) -> None:
    pass


def create(
    session: Session,
    pool: str,
    name: str,
    options: Mapping[str, Any],
    hours: float | str,
    startup_script: str = "",
    cloud_init: str = "",
    dry_run: bool = False,
) -> vms.Created:
    """A private key that is given by mistake, or a file that is too large, is refused before it is sent."""
    guest.Setup.read(startup_script, cloud_init)
    return vms.create(session, pool, vm_name(name), named(options), hours, startup_script, cloud_init, dry_run)


def find(session: Session, name: str | None, pool: str | None = None, stopped: bool = False) -> VmView:
    """Without a name, the caller's only one, or else their only one that is, or is not, stopped."""
    if name is not None:
        return finding.find(session, name, pool, vms.read, "VM", vms.no_such_vm)
    user, _ = finding.own_account(session)
    own = [vm for vm in vms.listing(session, (pool or "").strip().lower()) if vm["user"] == user]
    found = [vm for vm in own if vm["state"] != record.DELETING and (vm["state"] == record.STOPPED) == stopped] or own
    if len(found) != 1:
        fix = f"Name one: {', '.join(vm['name'] for vm in own[:20])}." if own else "`gpufleet vm create` makes one."
        raise FleetError(f"You have {len(own) or 'no'} VMs. {fix}")
    return found[0]


def await_running(session: Session, vm: VmView, tell: Told = nobody) -> VmView:
    vm = _once_past(session, vm, (record.WAITING, record.STARTING), tell)
    if vm["state"] != record.RUNNING:
        raise vms.not_running(await_stop(session, vm))
    return vm


def await_sshd(session: Session, vm: VmView, tell: Told = nobody, seconds: float = BOOT) -> VmView:
    """`tell` is also called each time that sshd has not answered."""
    vm = await_running(session, vm, tell)
    deadline, owed = time.monotonic() + seconds, 1
    while True:
        why = _silence(session, vm)
        owed = _STEADY if why else owed - 1
        if not owed:
            return vm
        if why and time.monotonic() > deadline:
            fix = f"`gpufleet vm console {vm['name']}` shows what its guest does."
            raise FleetError(f"{vm['name']} runs, and its sshd does not answer: {why} {fix}")
        tell(vm)
        time.sleep(_PAUSE * 2)
        vm = await_running(session, _now(session, vm), tell)


def patience(vm: VmView) -> float:
    """What is left of the time that a boot may take."""
    return BOOT - (time.time() - datetime.fromisoformat(vm["started"]).timestamp() if vm["started"] else 0)


def await_stop(session: Session, vm: VmView) -> VmView:
    return _once_past(session, vm, (record.STOPPING,), nobody)


def await_deletion(session: Session, vm: VmView) -> None:
    """Another VM may have taken its name meanwhile."""
    while (now := finding.if_there(partial(_now, session, vm))) and now["host_key"] == vm["host_key"]:
        time.sleep(_PAUSE)


def _once_past(session: Session, vm: VmView, states: Collection[str], tell: Told) -> VmView:
    while vm["state"] in states:
        tell(vm)
        time.sleep(_PAUSE)
        vm = _now(session, vm)
    return vm


def _now(session: Session, vm: VmView) -> VmView:
    return finding.patiently(lambda: vms.read(session, vm["pool"], vm["name"]))


def _silence(session: Session, vm: VmView) -> str:
    """Why sshd does not answer, if it does not."""
    try:
        with closing(vms.forward(session, vm["pool"], vm["name"], guest.SSH_PORT)) as stream, suppress(TimeoutError):
            if (stream.read(_ANSWER) or b"").startswith(b"SSH-"):
                return ""
    except (StreamBroken, ApiError) as error:
        return str(error)
    except Denied as refusal:
        if refusal.code not in ("no_stream", "not_running") and refusal.status < 500:
            raise
        return str(refusal)
    return "It sent no greeting."
