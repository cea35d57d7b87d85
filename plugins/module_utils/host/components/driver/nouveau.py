"""Keeps the kernel's own drivers off the cards, from the next boot on."""

from __future__ import annotations

from collections.abc import Container

from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HEADER
from ...hardware.driver_state import RIVALS

CONFIG = "/etc/modprobe.d/gpufleet-nouveau.conf"
INITRAMFS = "initramfs"
_REBUILDERS = (("update-initramfs", "-u"), ("dracut", "--force"))


def _rebuilder(host: Host) -> tuple[str, str] | None:
    return next((argv for argv in _REBUILDERS if host.which(argv[0])), None)


def plan_block(plan: Plan) -> None:
    # The initramfs holds a copy of modprobe's settings, and loads nouveau before the real ones can be read.
    rebuild = _rebuilder(plan.host)
    text = HEADER + "".join(f"blacklist {name}\n" for name in RIVALS) + "options nouveau modeset=0\n"
    plan.file(CONFIG, text, triggers=[INITRAMFS] if rebuild else [])
    if rebuild:
        plan.follow_up(INITRAMFS, "rebuild the initramfs", lambda: plan.host.must(*rebuild, timeout=900))


def plan_unblock(plan: Plan, removed: Container[str]) -> None:
    """For when an uninstall has removed those files."""
    if CONFIG in removed and (rebuild := _rebuilder(plan.host)):
        plan.add("rebuild the initramfs", lambda: plan.host.must(*rebuild, timeout=900))
