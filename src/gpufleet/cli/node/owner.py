"""The options of `gpufleet node config` and `reclaim`. Both act on this machine, and need no cluster."""

from typing import Annotated

import typer

from ... import durations
from ..common.output import Format, FormatOption

app = typer.Typer(rich_markup_mode=None)

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
LONGEST_RECLAIM_DAYS = 365


@app.command()
def config(
    scope: Annotated[
        str | None, typer.Option(metavar="card|node", help="Whether your use withdraws that card, or all.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="CARD", help="A UUID or PCI address never to lend, or none.")
    ] = None,
    on_conflict: Annotated[
        str | None, typer.Option(metavar="wait|evict", help="What becomes of a job on a card that you use or keep.")
    ] = None,
    grace: Annotated[str | None, typer.Option(metavar="TIME", help="How long a job has to end, as 30s.")] = None,
    quiet: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long a card must be unused before it is lent again.")
    ] = None,
    hours: Annotated[
        list[str] | None,
        typer.Option(metavar="WINDOW", help="When to lend: 'Mon-Fri 18:00-08:00', always or never."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PROGRAM", help="A program that does not count as use, or none.")
    ] = None,
    cpu_work: Annotated[
        str | None, typer.Option(metavar="true|false", help="Whether pods that ask for no card may run here too.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Start from the defaults, not from the file.")] = False,
    dry_run: DryRunOption = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show or change how this machine's cards are lent.

    A change needs root, and applies at once. --keep, --hours and --ignore may be repeated, and replace the whole list.
    """
    from . import config as node_config

    single = {"scope": scope, "on_conflict": on_conflict, "grace": grace, "quiet": quiet, "cpu_work": cpu_work}
    lists = {"keep": keep or None, "hours": hours or None, "ignore": ignore or None}
    changes = {name: value for name, value in (*single.items(), *lists.items()) if value is not None}
    node_config.run(changes, reset=reset, dry_run=dry_run, output=output)


@app.command()
def reclaim(
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="CARD", help="A UUID or PCI address. May be repeated. Default: all.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Lend them again after 30m, 2h... Default: never.")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="Give the cards back to the cluster now.")] = False,
    dry_run: DryRunOption = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Take cards back now, and end the jobs on them. With the last card, work without a card ends too.

    It needs root, and returns once the jobs are gone. They get the policy's grace time, whatever their budgets say.
    """
    from ...guardian import policy
    from . import reclaim as node_reclaim

    if release and duration is not None:
        raise typer.BadParameter("it cannot go with --release.", param_hint="--for")
    try:
        seconds = None if duration is None else durations.seconds(duration)
        if seconds is not None and not 0 < seconds <= LONGEST_RECLAIM_DAYS * durations.UNITS["d"]:
            raise ValueError(f"{duration!r} is not from 1s to {LONGEST_RECLAIM_DAYS}d.")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    try:
        names = [policy.card_name(name) for given in gpu or [] for name in given.split(",")]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--gpu") from None
    node_reclaim.run(names, seconds, release=release, dry_run=dry_run, output=output)
