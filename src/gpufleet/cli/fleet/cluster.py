"""`gpufleet cluster`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import clusters, kubeconfigs
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.clusters import verb
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import ADMIN_KUBECONFIG
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from ..common import access
from ..common.access import KubeconfigOption
from ..common.options import DryRunOption
from ..common.output import Format, FormatOption, emit, say, table
from .capacity import PATIENCE

app = typer.Typer(help="Show further clusters' capacity beside this one's.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="What to call the cluster.", show_default=False)]


@app.command()
def add(
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="That cluster's kubeconfig. - is stdin.")],
    context: Annotated[str, typer.Option(metavar="NAME", help="The context to use.", show_default="current")] = "",
    check: Annotated[bool, typer.Option(help="First make sure that the cluster can be read from here.")] = True,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Add a cluster, or replace its credential. The hub only reads it."""
    try:
        with sys.stdin.buffer if str(file) == "-" else file.expanduser().open("rb") as opened:
            content = opened.read(kubeconfigs.LARGEST_FILE + 1)
    except OSError as error:
        raise FleetError(f"{file} cannot be read: {error.strerror}.") from None
    outcome = capacity.add_cluster(_own(kubeconfig), name, content, context, check=check, dry_run=dry_run)
    _tell(clusters.as_name(name), outcome, dry_run)


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the clusters, and whether each can be read."""
    found = capacity.list_clusters(access.connect(kubeconfig, PATIENCE))
    rows = [[c["name"], c["server"] or "-", c["state"], str(c["nodes"]), c["problem"] or "-"] for c in found]
    emit({"clusters": found}, output, lambda: table(("NAME", "SERVER", "STATE", "GPU NODES", "PROBLEM"), rows))


@app.command()
def remove(name: Name, dry_run: DryRunOption = False, kubeconfig: KubeconfigOption = None) -> None:
    """Forget a cluster and its credential. Nothing in that cluster changes."""
    _tell(clusters.as_name(name), capacity.remove_cluster(_own(kubeconfig), name, dry_run=dry_run), dry_run)


def _own(kubeconfig: Path | None) -> Context:
    """Never through a login, which would outrank root's rights on a server."""
    if not kubeconfig and not os.access(ADMIN_KUBECONFIG, os.R_OK):
        raise FleetError("This needs the hub's admin kubeconfig. Pass --kubeconfig, or use sudo on a server.")
    return Context.open((kubeconfig or Path(ADMIN_KUBECONFIG)).expanduser())


def _tell(name: str, outcome: clusters.ClusterChange, dry_run: bool) -> None:
    for warning in outcome["warnings"]:
        say(f"Warning: {warning}")
    if not outcome["changed"]:
        say(f"Nothing to change: {name} is {'already stored like that' if outcome['after'] else 'not stored'}.")
        return
    say(f"Cluster {name} {'would be' if dry_run else 'is'} {verb(outcome).removesuffix('e')}ed.")
