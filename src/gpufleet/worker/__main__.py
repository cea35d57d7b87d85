"""`python -m gpufleet.worker`, as gpufleet-worker.service runs it."""

import argparse
import logging
import sys
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from ..guardian.service import Notifier, log_to_stderr
from .cluster import Cluster
from .service import serve


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gpufleet.worker", description="Carry out the fleet's operations.")
    parser.add_argument("--kubeconfig", type=Path, required=True, help="of a cluster admin")
    parser.add_argument("--name", required=True, help="of this server; no two workers may share one")
    options = parser.parse_args()
    log_to_stderr(logging.getLogger(__package__))
    try:
        cluster = Cluster(options.kubeconfig)
    except (FleetError, OSError) as error:
        sys.exit(f"The worker cannot start: {error}")
    serve(cluster, options.name, Notifier().alive)


if __name__ == "__main__":
    main()
