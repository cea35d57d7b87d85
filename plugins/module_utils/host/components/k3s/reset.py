"""Cutting a machine's ties to its cluster, so that it can join or found another. Its volumes and images stay."""

from ...engine import undo
from ...engine.k3s_layout import DATA, FLANNEL_DIR, JOINING, KUBELET_ROOT, RUN_DIR, UNITS
from ...engine.plan import Plan
from ...engine.systemd import unit_state
from ..guardian import install
from ..hub import layout as hub
from ..tunnel.client import forget_pins
from . import data
from .removal import containers, network, volumes
from .settings import Settings

# They speak to the cluster with credentials that are about to be replaced.
_CLIENTS = (install.UNIT, hub.UNIT, hub.WORKER_UNIT)
# Under DATA/agent. k3s would dial the servers that its balancer remembers.
_CREDENTIALS = ("etc/*-load-balancer.json", "*.kubeconfig", "*.key", "*.crt")


def plan_reset(plan: Plan, settings: Settings) -> None:
    host, unit = plan.host, UNITS[settings.role]

    def end_pods() -> None:
        host.must("systemctl", "stop", unit, timeout=180)
        containers.end(host)
        containers.clear(plan, [RUN_DIR, f"{KUBELET_ROOT}/pods"])
        undo.delete(plan, RUN_DIR, FLANNEL_DIR)
        # The pods' bridge has an address from the range that the earlier cluster gave this node.
        network.remove(host, plan.manifest.section("network"))

    def forget() -> None:
        forget_pins(plan.manifest)
        if settings.role == "server":
            data.set_aside(host, "starting-over")
        # Last, since a run that is killed knows by them that it must start over.
        for pattern in _CREDENTIALS:
            for path in host.path(f"{DATA}/agent").glob(pattern):
                path.unlink()

    clients = [client for client in _CLIENTS if unit_state(host, client).active]
    plan.add("stop k3s, and end the pods of the earlier cluster", end_pods, [unit])
    summary = "forget the earlier cluster's credentials and the keys of its tunnel"
    plan.add(summary, forget, clients if settings.first else [*clients, JOINING])
    if lines := "".join(f"\n- {volume.describe()}" for volume in volumes.find(host)):
        plan.warnings.append(f"The data of the earlier cluster's volumes stays on this machine:{lines}")
