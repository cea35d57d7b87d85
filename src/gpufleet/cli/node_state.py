"""The options of `gpufleet node status`, `list`, `pause` and `resume`. None of them runs Ansible."""

import re
from typing import Annotated

import typer

from .access import KubeconfigOption
from .output import Format, FormatOption

app = typer.Typer(rich_markup_mode=None)

NameArgument = Annotated[str | None, typer.Argument(metavar="[NAME]", help="The node. Default: this machine.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
EVICTION_SECONDS = 300
UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


@app.command()
def status(name: NameArgument = None, kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """Show a node's status, holds, cards, work and tunnel.

    On the node itself it also shows the local services, even when the hub cannot be reached.
    """
    from . import node_status

    node_status.run(name, kubeconfig, output)


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the nodes that you may see."""
    from . import node_status

    node_status.run_list(kubeconfig, output)


@app.command()
def pause(
    name: NameArgument = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. Every node of the cluster can read it.")] = "",
    wait: Annotated[bool, typer.Option("--wait", help="Show what is left until the node is empty.")] = False,
    evict: Annotated[bool, typer.Option("--evict", help="Evict the work, honouring disruption budgets.")] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Give up after 90s, 10m, 2h... Default: 5m for --evict, never for --wait."),
    ] = None,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Keep new work off a node, and let running work finish."""
    if timeout is not None and not (wait or evict):
        raise typer.BadParameter("it needs --wait or --evict.", param_hint="--timeout")
    seconds = _seconds(timeout) if timeout is not None else EVICTION_SECONDS if evict else None
    from . import node_holds

    node_holds.pause(name, kubeconfig, output, reason=reason, wait=wait, evict=evict, seconds=seconds, dry_run=dry_run)


@app.command()
def resume(
    name: NameArgument = None,
    hold: Annotated[
        str | None,
        typer.Option(metavar="HOLDER", help="For admins: lift this hold (owner, admin, upgrade or mode-switch)."),
    ] = None,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Lift your hold on a node. It takes work again once no hold is left."""
    from . import node_holds

    node_holds.resume(name, kubeconfig, output, holder=hold, dry_run=dry_run)


def _seconds(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,7}) ?([smh]?)", text.strip().lower())
    if not match or not int(match[1]):
        raise typer.BadParameter(f"{text!r} is not a time such as 90s, 10m or 2h.", param_hint="--timeout")
    return int(match[1]) * UNITS[match[2]]
