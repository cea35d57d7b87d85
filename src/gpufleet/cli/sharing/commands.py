"""`gpufleet sharing`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..common.access import KubeconfigOption
from ..common.options import time_option
from ..common.output import Format, FormatOption

app = typer.Typer(help="Slice cards, or partition them with MIG.", no_args_is_help=True, rich_markup_mode=None)

FILE_HELP = "A time-slicing or mig-parted file, bare or inside its ConfigMap."
NodeName = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.", show_default=False)]
TimeSlicing = Annotated[
    str | None, typer.Option(metavar="NAME|N", help='A configuration, or N slices a card (1 is whole). "" unsets it.')
]
Mig = Annotated[str | None, typer.Option(metavar="NAME", help='A layout, such as all-balanced. "" unsets it.')]
Wait = Annotated[bool, typer.Option(help="Wait until the nodes advertise it.")]
Timeout = Annotated[int, time_option("How long to wait, such as 90s or 10m.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]


class Strategy(StrEnum):
    MIXED = "mixed"
    SINGLE = "single"


STRATEGY = typer.Option(case_sensitive=False, help="Offer instances by profile (mixed), or as nvidia.com/gpu (single).")


@app.command()
def plan(
    gpus: Annotated[
        list[str], typer.Option(metavar="PRODUCT[,PRODUCT...]", help="NVML's name, or the label, of each.")
    ],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help=FILE_HELP, show_default=False)] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Which configuration. Give it twice for one of each kind.")
    ] = None,
    mig_strategy: Annotated[Strategy, STRATEGY] = Strategy.MIXED,
    output: FormatOption = Format.TABLE,
) -> None:
    """Say what a node with these cards would advertise.

    It needs no cluster and no card. Without FILE, --config takes the built-in names.
    """
    if not file and not config:
        raise typer.BadParameter("Give a FILE, or a built-in name with --config.")
    from . import plan as sharing_plan

    sharing_plan.run(file, config or [], ",".join(gpus).split(","), mig_strategy.value, output)


@app.command()
def show(
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="Show this node's cards.")] = None,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show the fleet's settings, and what each node advertises."""
    from . import cluster

    cluster.show_all(kubeconfig, node, output)


@app.command("set")
def set_(
    node: NodeName,
    time_slicing: TimeSlicing = None,
    mig: Mig = None,
    wait: Wait = True,
    timeout: Timeout = 300,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Choose one node's slices or MIG layout.

    A new slice count ends no pod. A new layout waits for the work on the cards that change, unless the fleet is set
    to evict it.
    """
    if time_slicing is None and mig is None:
        raise typer.BadParameter("Give --time-slicing, --mig or both.")
    from . import cluster

    cluster.choose(kubeconfig, node, time_slicing, mig, timeout if wait else None, dry_run, output)


@app.command()
def defaults(
    time_slicing: TimeSlicing = None,
    mig: Mig = None,
    mig_strategy: Annotated[Strategy | None, STRATEGY] = None,
    evict: Annotated[bool | None, typer.Option("--evict/--no-evict", help="Whether a new layout evicts work.")] = None,
    wait: Wait = True,
    timeout: Timeout = 300,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Set what holds for nodes with no choice of their own."""
    options = {
        "default_time_slicing": time_slicing,
        "default_mig": mig,
        "mig_strategy": mig_strategy and mig_strategy.value,
        "mig_evict": evict,
    }
    if all(value is None for value in options.values()):
        raise typer.BadParameter("Give at least one setting. `gpufleet sharing show` shows them.")
    from . import cluster

    cluster.change(kubeconfig, options, timeout if wait else None, dry_run, output)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=FILE_HELP, show_default=False)],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="For a bare time-slicing file. By default the file's.")
    ] = None,
    wait: Wait = True,
    timeout: Timeout = 300,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Store a file's named configurations, for nodes to choose.

    One that has the name of a stored one replaces it, and the nodes that use it follow.
    """
    from . import cluster

    cluster.change(kubeconfig, cluster.read(file, name), timeout if wait else None, dry_run, output)


@app.command()
def unload(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A stored configuration.", show_default=False)],
    wait: Wait = True,
    timeout: Timeout = 300,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Remove a named configuration that no node uses."""
    from . import cluster

    cluster.unload(kubeconfig, name, timeout if wait else None, dry_run, output)


@app.command()
def verify(
    node: NodeName,
    pods: Annotated[int | None, typer.Option(min=1, metavar="N", help="For each resource. By default up to 4.")] = None,
    image: Annotated[
        str, typer.Option("--image", metavar="IMAGE", help="Any with glibc and sh.")
    ] = "docker.io/library/debian:13-slim",
    namespace: Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="For the pods.")] = "default",
    timeout: Timeout = 180,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Run a few pods on a node, show which device each got, and remove them.

    It takes only free units. It needs a kubeconfig, or root on a server.
    """
    from . import verify as sharing_verify

    sharing_verify.run(kubeconfig, node, pods, image, namespace, timeout, output)
