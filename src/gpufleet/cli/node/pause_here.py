"""`gpufleet node pause` and `resume` on a machine that cannot ask its cluster."""

import os

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds

from ... import pausing
from ..common.output import Format, emit, say, show
from .local_guardian import ANSWER_SECONDS, CHECK

RECLAIM = "`sudo gpufleet node reclaim` ends the jobs on the cards."


def pause(host: Host, name: str, reason: str, cause: FleetError, output: Format, *, empty: bool, dry_run: bool) -> None:
    if os.geteuid() != 0:
        raise FleetError(f"{cause}\nTo pause this machine without the cluster: `sudo gpufleet node pause`.")
    say(str(cause))
    changed = not local_pause.stands(host)
    if not dry_run:
        if not local_pause.place(host, reason):
            say("The disk is full, so a reboot before the cluster has heard of this pause would end it.")
        pausing.start(host)
        # A guardian that is not running offers no card.
        if not wait_until(lambda: (live_status(host) or {"paused": True}).get("paused"), ANSWER_SECONDS, 0.05):
            raise FleetError(f"The pause is recorded, but the guardian still offers the cards. {CHECK}")
    if empty and not dry_run:
        raise FleetError(f"{name} is paused, but only the cluster can wait for its work or evict it. {RECLAIM}")
    done = f"{name} is paused on this machine, and tells the cluster as soon as it can. Running jobs go on."
    _report(changed, output, dry_run, f"Would pause {name} on this machine." if dry_run else done)


def lift(host: Host, dry_run: bool) -> None:
    if os.geteuid() != 0:
        raise FleetError("This machine was paused without the cluster. Lift that with `sudo gpufleet node resume`.")
    if not dry_run:
        with local_pause.locked(host):
            local_pause.lift(host)
    say(f"{'Would lift' if dry_run else 'Lifted'} the pause that was made without the cluster.")


def resumed(name: str, cause: FleetError, output: Format, dry_run: bool) -> None:
    say(str(cause))
    _report(True, output, dry_run, f"Any hold that the cluster has on {name} stays.")


def _report(changed: bool, output: Format, dry_run: bool, text: str) -> None:
    emit({"changed": changed, "holder": holds.OWNER, "node": None, "dry_run": dry_run}, output, lambda: show(text))
