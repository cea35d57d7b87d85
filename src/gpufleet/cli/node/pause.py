"""`gpufleet node pause` and `resume`."""

from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.drain import Work
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.status import count_work
from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session

from ..common import access
from ..common.access import KubeconfigOption
from ..common.options import DryRunOption, time_option
from ..common.output import Format, FormatOption, emit, printable, say, show
from ..common.prompts import on_interrupt
from .status import NodeArgument, connect, headline, target

EVICTION_SECONDS = 300


@on_interrupt()
def pause(
    name: NodeArgument = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. Every node of the cluster can read it.")] = "",
    wait: Annotated[bool, typer.Option("--wait", help="Show what is left until the node is empty.")] = False,
    evict: Annotated[bool, typer.Option("--evict", help="Evict the work, honouring disruption budgets.")] = False,
    stop_vms: Annotated[
        bool, typer.Option("--stop-vms", help="With --evict, shut down VMs that cannot migrate.")
    ] = False,
    timeout: Annotated[
        int | None,
        time_option("Give up after 90s, 10m, 2h... Default: 5m for --evict, never for --wait.", allow_zero=False),
    ] = None,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Keep new work off a node, and let running work finish."""
    if timeout and not (wait or evict):
        raise typer.BadParameter("--timeout needs --wait or --evict.")
    if stop_vms and not evict:
        raise typer.BadParameter("--stop-vms needs --evict.")
    reason = holds.as_reason(reason)
    try:
        session = connect(kubeconfig)
        name = target(name)
        outcome = nodes.pause(session, name, reason, dry_run)
    except FleetError as error:
        if not (own := _own(name, kubeconfig)):
            raise
        from . import pause_here

        pause_here.pause(Host(), own, reason, error, output, empty=wait or evict, dry_run=dry_run)
        return
    if not outcome["changed"]:
        say(f"The {outcome['holder']} hold on {name} already stands.")
    else:
        say(f"{'Would place' if dry_run else 'Placed'} the {outcome['holder']} hold on {name}.")
    if evict and not dry_run and (vms := [work for work in outcome["node"]["work"] if work["kind"] == "vm"]):
        say(printable(f"It runs {', '.join(map(drain.describe, vms))}."))
    if dry_run:
        for work in outcome["node"]["work"] if evict else ():
            say(printable(f"Would evict {drain.title(work)}."))
    elif wait or evict:
        _empty(session, name, evict, stop_vms, timeout or (EVICTION_SECONDS if evict else None))
        if outcome["holder"] == holds.OWNER and _own(name, kubeconfig):
            from . import local_vms

            local_vms.await_pause(Host())
        outcome["node"] = nodes.read(session, name)
    _report(outcome, output, dry_run)


@on_interrupt()
def resume(
    name: NodeArgument = None,
    holder: Annotated[
        str | None,
        typer.Option("--hold", metavar="HOLDER", help="For admins: lift this hold, as `node status` names it."),
    ] = None,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Lift your hold on a node.

    It takes work again once no hold is left.
    """
    if holder is not None:
        holds.check_holder(holder := holder.strip().lower())
    own = _own(name, kubeconfig) if holder in (None, holds.OWNER) and local_pause.stands(Host()) else None
    if own:
        from . import pause_here

        pause_here.lift(Host(), dry_run)
    try:
        session = connect(kubeconfig)
        name = target(name)
        outcome = nodes.resume(session, name, holder, dry_run)
    except FleetError as error:
        if not own:
            raise
        pause_here.resumed(own, error, output, dry_run)
        return
    if not outcome["changed"]:
        say(f"{name} has no {outcome['holder']} hold.")
    else:
        say(f"{'Would lift' if dry_run else 'Lifted'} the {outcome['holder']} hold on {name}.")
    for hold in outcome["node"]["holds"]:
        if hold["holder"] != outcome["holder"]:
            say(printable(f"Still held by {holds.describe(hold)}"))
    _report(outcome, output, dry_run)


def _own(name: str | None, kubeconfig: Path | None) -> str | None:
    """This machine's name, if it is the one that is meant. A kubeconfig may be another cluster's."""
    own = None if kubeconfig else access.this_node()
    return own if name is None or holds.as_node_name(name) == own else None


def _empty(session: Session, name: str, evict: bool, stop_vms: bool, seconds: int | None) -> None:
    def progress(left: list[Work]) -> None:
        say(f"Waiting for {count_work(left)}:")
        for work in left:
            say(printable(f"  {drain.describe(work)}"))

    def look() -> list[Work]:
        return nodes.evict(session, name, stop_vms) if evict else nodes.read(session, name)["work"]

    with on_interrupt(f"{name} stays paused, and `gpufleet node resume` undoes that."):
        drain.wait_until_empty(look, seconds, progress)


def _report(outcome: nodes.HoldChange, output: Format, dry_run: bool) -> None:
    emit({**outcome, "dry_run": dry_run}, output, lambda: None if dry_run else show(headline(outcome["node"])))
