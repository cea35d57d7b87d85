"""What must follow the Nodes, and that a node may not do for itself."""

import logging
from collections.abc import Callable

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.gpu_operator.chart import follow_sharing
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt.cards import follow_cards
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.lending.sweep import Sweep
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import units
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.network import API_SERVICE
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.reconcile import follow_nodes, follow_pools
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration.lost_volumes import follow_volumes
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.addresses import published
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.kubevirt_handlers import follow_handlers
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import BUSY_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio.passthrough_states import ANNOTATION

from . import reprovision
from .cluster import Cluster

log = logging.getLogger(__name__)
RETRY_SECONDS = 30
# Collections, each with its field selector.
POOL_SOURCES = {
    "/api/v1/namespaces": "",
    "/api/v1/resourcequotas": "",
    "/apis/networking.k8s.io/v1/networkpolicies": "",
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices": f"metadata.name={API_SERVICE}",
}
CHORES: list[Callable[[Cluster, list[Json]], list[str]]] = [
    reprovision.settle_orphans,
    follow_cards,
    follow_handlers,
    lambda cluster, _: follow_nodes(cluster.store),
    lambda cluster, nodes: follow_pools(cluster.store, nodes),
    follow_sharing,
    follow_volumes,
    lambda cluster, _: Sweep(cluster).run(),
]


def run(cluster: Cluster) -> bool:
    """Whether every chore succeeded. One that fails does not keep the others from running."""
    nodes, done = cluster.list(NODES), True
    for chore in CHORES:
        try:
            for change in chore(cluster, nodes):
                log.info("%s", change)
        except FleetError as error:
            log.warning("%s", error)
            done = False
        except Exception:
            log.exception("A chore failed.")
            done = False
    return done


def essence(node: Json) -> object:
    """What the chores go by. A kubelet's reports, and cards that change hands, wake nobody."""
    metadata = node["metadata"]
    passthrough = (metadata.get("annotations") or {}).get(ANNOTATION)
    labels = {key: value for key, value in (metadata.get("labels") or {}).items() if key != BUSY_LABEL}
    status = node.get("status", {})
    addresses = status.get("addresses"), published(node)
    return labels, passthrough, node.get("spec"), list(status.get("capacity") or ()), addresses, units.of_nodes([node])


def pool_essence(found: Json) -> object:
    """Of what a pool's bounds are made from, or of. A quota's count of pods wakes nobody."""
    return found["metadata"].get("annotations"), found.get("spec"), found.get("endpoints"), found.get("ports")
