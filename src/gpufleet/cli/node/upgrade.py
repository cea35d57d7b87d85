"""The options of `gpufleet node upgrade`."""

from typing import Annotated

import typer

from ..common.output import Format, FormatOption

app = typer.Typer(rich_markup_mode=None)


@app.command()
def upgrade(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")] = False,
    reboot: Annotated[bool, typer.Option("--reboot", help="Reboot at once if the driver needs it.")] = False,
    timeout: Annotated[
        int, typer.Option(min=1, max=86400, metavar="SECONDS", help="How long the cluster's work may take to leave.")
    ] = 600,
    output: FormatOption = Format.TABLE,
) -> None:
    """Bring this machine to the cluster's versions.

    It upgrades gpufleet, k3s and the driver, with the machine paused, and goes back if the cards then fail.
    """
    from . import own_upgrade

    own_upgrade.run(dry_run=dry_run, yes=yes, reboot=reboot, timeout=timeout, output=output)
