"""The options of `gpufleet node`."""

from pathlib import Path
from typing import Annotated

import typer

from . import node_state
from .output import Format, FormatOption

app = typer.Typer(help="Look at this machine, or set it up.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(node_state.app)


@app.command()
def inspect(
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read sys/, proc/ and etc/ under DIR, a capture of a machine.")
    ] = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show the cards, the driver they need and any problems.

    It only reads files, and needs neither root nor a network.
    """
    from . import node_inspect

    node_inspect.run(root, output)


@app.command()
def prepare(
    branch: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="The driver branch, such as 580. Default: by the cards.")
    ] = None,
    flavor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kernel module: open or proprietary. Default: by the cards.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose packages: distribution or nvidia. Default: by the cards.")
    ] = None,
    extra_vars: Annotated[
        list[str] | None,
        typer.Option(
            "--extra-vars",
            "-e",
            metavar="KEY=VALUE|@FILE",
            help="Set any role variable, or read several from a YAML or JSON file. May be repeated.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Also show how each file changes.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Make the changes without asking.")] = False,
    reboot: Annotated[bool, typer.Option("--reboot", help="Reboot at once if the driver needs it.")] = False,
    verbose: Annotated[
        int, typer.Option("--verbose", "-v", count=True, help="Show Ansible's own output. Repeat it for more.")
    ] = 0,
    output: FormatOption = Format.TABLE,
) -> None:
    """Install the NVIDIA driver and container toolkit on this machine.

    It needs root. A working driver is kept, and a second run changes nothing.
    """
    from . import node_prepare, variables

    driver = {"nvidia_driver_branch": branch, "nvidia_driver_flavor": flavor, "nvidia_driver_source": source}
    settings = variables.parse(extra_vars or []) | {name: value for name, value in driver.items() if value is not None}
    node_prepare.run(settings, dry_run=dry_run, diff=diff, yes=yes, reboot=reboot, verbose=verbose, output=output)
