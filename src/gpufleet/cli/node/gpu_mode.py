"""The options of `gpufleet node gpu-mode`."""

from typing import Annotated

import typer

from ..common.output import Format, FormatOption
from ..common.times import time_option

app = typer.Typer(
    help="Give this machine's cards to virtual machines or to containers.", no_args_is_help=True, rich_markup_mode=None
)

Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu", metavar="ADDRESS|UUID|INDEX", help="A card, as status shows it. May be repeated. Default: all."
    ),
]


@app.command()
def status(gpus: Gpus = None, output: FormatOption = Format.TABLE) -> None:
    """Show each card's mode, and whether it could go to a virtual machine.

    It only reads files, and needs neither root nor a network.
    """
    from . import switch as node_switch

    node_switch.status(gpus or [], output)


@app.command("vfio", help="Give cards to virtual machines, now and after a reboot. It needs root.")
@app.command("nvidia", help="Give cards back to the NVIDIA driver, for containers and for you. It needs root.")
def switch(
    context: typer.Context,
    gpus: Gpus = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the cluster's work on these cards.")] = False,
    evict: Annotated[bool, typer.Option("--evict", help="Evict the pods on them, and shut down the VMs.")] = False,
    timeout: Annotated[
        int, time_option("How long that work has. Default: 5m for --evict, 1h for --wait.", show_default=False)
    ] = 0,
    allow_display: Annotated[
        bool, typer.Option("--allow-display", help="Take the card that drives the display, too.")
    ] = False,
    allow_other_devices: Annotated[
        bool, typer.Option("--allow-other-devices", help="Accept the address of a device that is no NVIDIA card.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Make the changes without asking.")] = False,
    output: FormatOption = Format.TABLE,
) -> None:
    if timeout and not (wait or evict):
        raise typer.BadParameter("--timeout needs --wait or --evict.")
    from . import switch as node_switch

    options = node_switch.Options(
        mode=str(context.info_name),
        gpus=gpus or (),
        allow_display=allow_display,
        allow_other_devices=allow_other_devices,
        wait=wait,
        evict=evict,
        timeout=timeout,
        by_owner=True,
    )
    node_switch.run(options, dry_run=dry_run, yes=yes, output=output)
