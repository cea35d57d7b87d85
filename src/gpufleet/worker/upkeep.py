"""What must follow the Nodes, and that a node may not do for itself."""

import logging
from collections.abc import Callable

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rest import Json
from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError

from . import reprovision
from .cluster import Cluster

log = logging.getLogger(__name__)
RETRY_SECONDS = 30
CHORES: list[Callable[[Cluster, list[Json]], list[str]]] = [reprovision.settle_orphans]


def run(cluster: Cluster) -> bool:
    """Whether every chore succeeded. One that fails does not keep the others from running."""
    nodes, done = cluster.request("GET", "/api/v1/nodes")["items"], True
    for chore in CHORES:
        try:
            for change in chore(cluster, nodes):
                log.info("%s", change)
        except FleetError as error:
            log.warning("%s", error)
            done = False
    return done


def essence(node: Json) -> object:
    """What the chores go by. A kubelet's reports, and cards that change hands, wake nobody."""
    metadata = node["metadata"]
    passthrough = (metadata.get("annotations") or {}).get("gpufleet.io/passthrough")
    labels = {key: value for key, value in (metadata.get("labels") or {}).items() if key != "gpufleet.io/owner-busy"}
    return labels, passthrough, node.get("spec"), list(node.get("status", {}).get("capacity") or ())
