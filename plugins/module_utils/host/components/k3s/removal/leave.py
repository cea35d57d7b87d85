"""The node's leaving of its cluster: its work, the other members, and the end of what outlives k3s."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from .....base.errors import FleetError, Problem, Refused
from .....kube.client import KubeClient
from .....kube.paths import NODES
from .....nodes import drain, holds
from .....nodes.drain import NotEmpty, Work
from .....nodes.kubevirt_names import LONGEST_POD_GRACE
from .....nodes.lent_accounts import is_system
from .....nodes.maintenance import CHANGE, Maintenance
from ....engine.k3s_layout import DATA, KUBELET_KUBECONFIG, KUBELET_ROOT, KUBEVIRT, RUN_DIR, UNITS
from ....engine.plan import Plan
from ....engine.system import Host
from ....engine.systemd import HEADER, UNIT_DIR, unit_state
from ...component import Entries, Removal
from ...registration.removal import DROPPED
from .. import footprint, ownership
from ..api import connect
from . import containers, network, sysctls

BEGUN = "uninstall"
# All mounts in these are the cluster's. One elsewhere in k3s' folder is a disk of the operator's.
_MOUNTED = (RUN_DIR, KUBELET_ROOT, f"{DATA}/agent/containerd/tmpmounts")
REASON = "uninstalling"


def plan_leaving(plan: Plan, removal: Removal) -> None:
    options, name, server = removal.options, removal.node_name, removal.is_server
    host, unit = plan.host, UNITS["server" if server else "agent"]
    state = unit_state(host, unit)
    # A run that was killed has passed these checks, unless the machine has been installed again since.
    if state.enabled or state.activity != "inactive" or not plan.triggered(BEGUN):
        if server:
            # A server that never made its database has no cluster to ask.
            force = options.force or not host.exists(f"{DATA}/server")
            check_server(host, name, options.delete_cluster, force, options.leaving)
        plan_emptying(plan, name, options.force, options.timeout, removal.say)

        def begin() -> None:
            plan.manifest.drop("pending", DROPPED)
            plan.manifest.set("pending", BEGUN, True)

        plan.add("record that the uninstall has begun", begin)


def refuse_a_rival(plan: Plan) -> None:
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
    # Nothing is on record if k3s never came to start.
    if not going["network"]:
        return
    plan.add("end the cluster's containers", lambda: containers.end(host))
    # KubeVirt's folders are the cluster's only if they were not there before it.
    ours = [folder for folder in KUBEVIRT if going["state"].get(folder, True) is None]
    plan.add("unmount the cluster's volumes", lambda: containers.clear(plan, [*_MOUNTED, *ours]))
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


def check_server(host: Host, name: str, consent: bool, force: bool, leaving: Collection[str]) -> None:
    if not consent:
        message = "This machine is a k3s server. Uninstalling it deletes the cluster, with all its data and backups."
        fix = "If that is meant, pass --delete-cluster, or set uninstall_delete_cluster=true."
        raise Refused([Problem("server", message, fix)])
    try:
        others = connect(host).by_name(NODES).keys() - {name, *leaving}
    except FleetError as error:
        if force:
            return
        message = f"This server does not answer, so whether other machines still use it is unknown: {error}."
        fix = "Start k3s, or go ahead all the same with --force or uninstall_force=true."
        raise Refused([Problem("server_silent", message, fix)]) from None
    if others:
        message = f"This server's cluster has other members: {', '.join(sorted(others))}."
        fix = "Uninstall those first, or drop each with `gpufleet node delete NAME`."
        raise Refused([Problem("not_last_member", message, fix)])


@dataclass
class _Departure(Maintenance):
    """The rest of the uninstall is the change, and the hold goes with the Node."""

    api: KubeClient
    name: str
    force: bool
    seconds: int
    say: Callable[[str], object]
    failures = (FleetError, KeyboardInterrupt)

    def empty(self) -> None:
        self.run(until=CHANGE)
        if self.error:
            raise FleetError(f"{_why(self.error, self.force, self.seconds)}\nNothing was removed, and {self._left}.")

    def hold(self) -> None:
        if not holds.of(holds.get_node(self.api, self.name), holds.OWNER):
            holds.place(self.api, self.name, holds.OWNER, "", REASON)

    def drain(self) -> None:
        api, name = self.api, self.name

        def look() -> list[Work]:
            return drain.evict(api, name, holds.OWNER, stop_vms=True) if self.force else drain.list_work(api, name)

        def tell(left: list[Work]) -> None:
            self.say(f"Waiting for {', '.join(map(drain.title, left))}")

        try:
            drain.wait_until_empty(look, self.seconds, tell)
        except NotEmpty as late:
            # A guest that is shutting down cannot be called back, so giving up now would only waste its end.
            ending = all((work["kind"], work["state"]) == ("vm", "terminating") for work in late.left)
            if not (self.force and ending and 0 < self.seconds < LONGEST_POD_GRACE):
                raise
            more, self.seconds = LONGEST_POD_GRACE - self.seconds, LONGEST_POD_GRACE
            self.say(f"A guest that is shutting down gets up to {more} seconds more.")
            drain.wait_until_empty(look, more)

    def release(self) -> None:
        """Lift the hold that an uninstall placed, be it this one or one that was killed."""
        name = self.name
        self._left = f"{name} may still be paused: `gpufleet node resume` lifts that"
        with suppress(FleetError):
            held = holds.read(holds.get_node(self.api, name))
            if any(hold["holder"] == holds.OWNER and hold["reason"] == REASON for hold in held):
                held = holds.lift(self.api, name, holds.OWNER).after
            self._left = f"{name} is still paused, as it was before" if held else f"{name} takes work again"


def plan_emptying(plan: Plan, name: str, force: bool, seconds: int, say: Callable[[str], object]) -> None:
    try:
        api = connect(plan.host, KUBELET_KUBECONFIG)
        holds.get_node(api, name)
        running = drain.list_work(api, name)
    except FleetError:
        _check_alone(plan, force)
        return
    if running and plan.check_mode:
        fate = "will be evicted" if force else f"has {seconds} seconds to finish"
        plan.warnings.append(f"This work {fate}: {', '.join(map(drain.describe, running))}.")
    plan.add(
        f"pause {name}, and {'evict' if force else 'wait for'} its work",
        _Departure(api, name, force, seconds, say).empty,
    )


def _check_alone(plan: Plan, force: bool) -> None:
    pods = [pod for pod in containers.running_pods(plan.host) if not is_system(pod.partition("/")[0])]
    if pods and not force:
        message = f"The cluster cannot be asked to move its work, and these pods still run here: {', '.join(pods)}."
        fix = "Let them finish, or end them with --force or uninstall_force=true."
        raise Refused([Problem("work_running", message, fix)])
    if pods:
        plan.warnings.append(f"The cluster cannot be reached, so these pods are ended here: {', '.join(pods)}.")


def _why(error: BaseException, force: bool, seconds: int) -> str:
    if not isinstance(error, NotEmpty):
        return str(error) or "Interrupted."
    lines = "".join(f"\n- {drain.describe(work)}" for work in error.left)
    if force:
        fix = "Allow more time. To end it regardless, stop k3s with systemctl and force the uninstall again."
    else:
        fix = "Let it finish with `gpufleet node pause --wait`, or evict it with --force or uninstall_force=true."
    return f"Work still runs here after {seconds} seconds:{lines}\n{fix}"
