"""The node's leaving of its cluster, and the end of what outlives k3s."""

from __future__ import annotations

from .....base.errors import Problem, Refused
from ....engine import mounts, undo
from ....engine.k3s_layout import DATA, KUBELET_ROOT, KUBEVIRT, RUN_DIR, UNITS
from ....engine.plan import Plan
from ....engine.systemd import HEADER, UNIT_DIR, unit_state
from ...registration.removal import DROPPED
from ...removal import Entries, Removal
from .. import footprint, ownership
from . import containers, leave, network, sysctls

BEGUN = "uninstall"
# All mounts in these are the cluster's. One elsewhere in k3s' folder is a disk of the operator's.
_MOUNTED = (RUN_DIR, KUBELET_ROOT, f"{DATA}/agent/containerd/tmpmounts")


def plan_leaving(plan: Plan, removal: Removal) -> None:
    options, name, server = removal.options, removal.node_name, removal.is_server
    host, unit = plan.host, UNITS["server" if server else "agent"]
    _refuse_a_rival(plan)
    state = unit_state(host, unit)
    # A run that was killed has passed these checks, unless the machine has been installed again since.
    if state.enabled or state.activity != "inactive" or not plan.triggered(BEGUN):
        if server:
            # A server that never made its database has no cluster to ask.
            force = options.force or not host.exists(f"{DATA}/server")
            leave.check_server(host, name, options.delete_cluster, force, options.leaving)
        leave.plan_emptying(plan, name, options.force, options.timeout, removal.say)

        def begin() -> None:
            plan.manifest.drop("pending", DROPPED)
            plan.manifest.set("pending", BEGUN, True)

        plan.add("record that the uninstall has begun", begin)


def _refuse_a_rival(plan: Plan) -> None:
    """Its pods, rules and folders could not be told from ours."""
    host = plan.host
    units = (f"{UNIT_DIR}/{unit}" for unit in UNITS.values())
    # k3s' own install script writes this file beside each unit.
    rivals = [
        ("k3s", unit) for unit in units if host.exists(f"{unit}.env") and HEADER.strip() not in str(host.read(unit))
    ]
    rivals += [(name, sign) for name, sign, _ in ownership.OTHERS if host.exists(sign)]
    if rivals:
        fix = "It shares folders and firewall rules with gpufleet's, and would be harmed. Remove it first."
        raise Refused(
            Problem("foreign_kubernetes", f"Someone has since installed {n} here ({s}).", fix) for n, s in rivals
        )


def plan_remains(plan: Plan, going: Entries) -> None:
    host = plan.host

    def unmount() -> None:
        namespaces = containers.network_namespaces(host)
        # KubeVirt's folders are the cluster's only if they were not there before it.
        ours = [folder for folder in KUBEVIRT if going["state"].get(folder, True) is None]
        mounts.unmount(host, [*mounts.below(host, [*_MOUNTED, *ours]), *namespaces])
        undo.delete(plan, *namespaces, *containers.leftovers(host))

    # Nothing is on record if k3s never came to start.
    if not going["network"]:
        return
    plan.add("end the cluster's containers", lambda: containers.end(host))
    plan.add("unmount the cluster's volumes", unmount)
    plan.add(
        "remove the cluster's interfaces, routes and firewall rules", lambda: network.remove(host, going["network"])
    )
    values = sysctls.changed(host, going["sysctls"])
    needed = [key for key in values if key in footprint.FORWARDING]
    if needed and (others := sysctls.forwarders(host)):
        plan.warnings.append(f"Packet forwarding stays on until the next boot, as {', '.join(others)} may need it.")
        values = {key: value for key, value in values.items() if key not in needed}
    if values:
        listed = ", ".join(f"{key.replace('/', '.')}={value}" for key, value in values.items())
        plan.add(f"restore {listed}", lambda: sysctls.restore(host, values, going["sysctls"]))
