"""The options of `gpufleet node`."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.output import Format, FormatOption
from ..common.times import time_option
from . import owner, remote, state

app = typer.Typer(help="Lend this machine, or look after nodes.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(remote.app)
state.add_to(app)
app.add_typer(owner.app)


@app.command()
def inspect(
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read a capture of a machine: a folder, or the doctor's .tar.gz.")
    ] = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show the cards, the driver they need and any problems.

    It only reads files, and needs neither root nor a network.
    """
    from . import inspect as node_inspect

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
    from ..common import variables
    from . import prepare as node_prepare

    driver = {"nvidia_driver_branch": branch, "nvidia_driver_flavor": flavor, "nvidia_driver_source": source}
    settings = variables.parse(extra_vars or []) | {name: value for name, value in driver.items() if value is not None}
    node_prepare.run(settings, dry_run=dry_run, diff=diff, yes=yes, reboot=reboot, verbose=verbose, output=output)


# The usual error for an extra argument would repeat it, and it may be the token.
@app.command(context_settings={"allow_extra_args": True})
def install(
    context: typer.Context,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the token from FILE, or with - from stdin.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The node's name. Default: from the hostname.")
    ] = None,
    remote_admin: Annotated[
        bool | None,
        typer.Option(
            "--allow-remote-admin/--no-remote-admin",
            help="Whether the cluster's admins may log in as root, through the tunnel. At first they may not.",
            show_default=False,
        ),
    ] = None,
    rejoin: Annotated[
        bool,
        typer.Option(
            "--rejoin", help="Leave an earlier cluster for the token's. Its pods end, and its volumes' data stays."
        ),
    ] = False,
    keep_cpus: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="How many CPUs no job runs on. Default: a quarter.")
    ] = None,
    keep_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory that jobs cannot take, as 8G. Default: a quarter.")
    ] = None,
    keep_disk: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Disk space that stays free. Default: up to a tenth.")
    ] = None,
    extra_vars: Annotated[
        list[str] | None,
        typer.Option("--extra-vars", "-e", metavar="KEY=VALUE|@FILE", help="Set role variables, as for prepare."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Also show how each file changes.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Make the changes without asking.")] = False,
    verbose: Annotated[
        int, typer.Option("--verbose", "-v", count=True, help="Show Ansible's own output. Repeat it for more.")
    ] = 0,
    output: FormatOption = Format.TABLE,
) -> None:
    """Lend this machine to a cluster.

    It needs root, and a token from `gpufleet node token create`: from --token-file, else from GPUFLEET_TOKEN, else
    from a hidden prompt. If it fails, run it again with the same token.
    """
    if context.args:
        raise typer.BadParameter(
            "This command takes no argument. It asks for the token, since other users can see a command line."
        )
    from ..common import variables
    from . import install as node_install

    choices = node_install.Choices(
        name=name,
        # What an owner allowed one cluster's admins is not handed on to another's.
        remote_admin=bool(remote_admin) if rejoin else remote_admin,
        rejoin=rejoin,
        keep={"cpus": keep_cpus, "memory": keep_memory, "disk": keep_disk},
        variables=variables.parse(extra_vars or []),
    )
    node_install.run(choices, token_file, dry_run=dry_run, diff=diff, yes=yes, verbose=verbose, output=output)


@app.command()
def protect(
    cpus: Annotated[str | None, typer.Option(metavar="NUMBER", help="How many CPUs no pod runs on.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Memory that pods cannot take, as 8G.")] = None,
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="Evict pods when less than this is free.")] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="RANGE", help="What pods may reach, or none.")] = None,
    block: Annotated[list[str] | None, typer.Option(metavar="RANGE", help="What they may not, or none.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show or choose what this lent machine keeps for you.

    It needs root. Your choices win over the operator's, and the value auto forgets one. A new share restarts k3s.
    --allow and --block can be repeated, and each replaces its whole list.
    """
    from . import protect as node_protect

    choices = {
        "cpus": cpus,
        "memory": memory,
        "disk": disk,
    }
    choices |= {name: ",".join(ranges) for name, ranges in (("allow", allow), ("block", block)) if ranges}
    node_protect.run(choices, dry_run=dry_run, output=output)


@app.command()
def uninstall(
    force: Annotated[bool, typer.Option("--force", help="Evict running work.")] = False,
    timeout: Annotated[int, time_option("How long running work has to end, such as 90s or 10m.")] = 60,
    purge_driver: Annotated[
        bool, typer.Option("--purge-driver", help="Also remove the driver, if gpufleet installed it.")
    ] = False,
    remove_cli: Annotated[bool, typer.Option("--remove-cli", help="Also remove the gpufleet command.")] = False,
    delete_cluster: Annotated[
        bool, typer.Option("--delete-cluster", help="On the last server: consent to deleting the cluster.")
    ] = False,
    delete_volumes: Annotated[
        bool, typer.Option("--delete-volumes", help="Also delete the tenants' volumes on this machine.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Make the changes without asking.")] = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Take this machine out of its cluster, and restore it.

    It needs root. It pauses the node and waits for running work; if some is left, it removes nothing.
    """
    from . import uninstall as node_uninstall

    options = node_uninstall.Options(
        force=force,
        purge_driver=purge_driver,
        keep_cli=not remove_cli,
        delete_cluster=delete_cluster,
        delete_volumes=delete_volumes,
        timeout=timeout,
    )
    node_uninstall.run(options, dry_run=dry_run, yes=yes, output=output)
