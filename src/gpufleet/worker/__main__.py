"""`python -m gpufleet.worker`, as gpufleet-worker.service runs it."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from ..systemd import Notifier, log_to_stderr
from .cluster import Cluster
from .service import serve

command = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@command.command()
def main(
    kubeconfig: Annotated[Path, typer.Option(parser=Path, metavar="FILE", help="Of a cluster admin.")],
    name: Annotated[str, typer.Option(help="Of this server. No two workers may share one.")],
) -> None:
    """Carry out the fleet's operations."""
    log_to_stderr(logging.getLogger(__package__))
    try:
        cluster = Cluster(kubeconfig)
    except (FleetError, OSError) as error:
        sys.exit(f"The worker cannot start: {error}")
    serve(cluster, name, Notifier().alive)


if __name__ == "__main__":
    command()
