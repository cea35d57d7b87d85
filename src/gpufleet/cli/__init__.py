"""The `gpufleet` command. Commands import what they need when they run, so that every one of them starts fast."""

import os
import signal
import sys
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from .. import __version__
from .common.output import say
from .fleet import capacity, cluster, commands
from .node import commands as node
from .node import delete, doctor, gpu_mode, operation, state, token, upgrade
from .people import login, open_pages, user
from .sharing import commands as sharing
from .sharing import pool, reservation, taint

app = typer.Typer(
    help="Turn Linux machines with NVIDIA GPUs into one shared k3s cluster.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(login.login)
app.command()(login.logout)
app.command()(capacity.capacity)
app.add_typer(cluster.app, name="cluster")
app.command("open")(open_pages.open_pages)
app.add_typer(commands.app, name="fleet")
app.add_typer(node.app, name="node")
app.add_typer(sharing.app, name="sharing")
app.add_typer(user.app, name="user")
app.add_typer(reservation.app, name="reservation")
app.add_typer(pool.app, name="pool")
app.add_typer(taint.app, name="taint")
node.app.add_typer(token.app, name="token")
node.app.add_typer(gpu_mode.app, name="gpu-mode")
node.app.add_typer(doctor.app)
node.app.add_typer(upgrade.app)
node.app.command()(delete.delete)
node.app.command()(operation.reprovision)
app.add_typer(operation.app, name="operation")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gpufleet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _dispatch(arguments: list[str]) -> None:
    if os.environ.get("_GPUFLEET_COMPLETE"):
        from .common import tree

        tree.whole(app).main(arguments, prog_name="gpufleet")
    match arguments:
        case ["node", name, *rest] if name in state.COMMANDS:
            state.run(name, rest)
            sys.exit(0)
    app(prog_name="gpufleet")


def main() -> None:
    # A closed terminal or `kill` must end a running playbook as Ctrl-C does. Under nohup, a hangup stays ignored.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        sys.exit(1)
    except (FleetError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)
