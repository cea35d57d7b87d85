"""Telling the hub that this machine has left."""

from ....base.errors import Denied, FleetError
from ...engine.plan import Plan
from ...engine.stored import COPY
from ...engine.system import Host
from .membership import HUB_FILE, MACHINE_KEY, hub_client, read_membership

DROPPED = "uninstall dropped"


def registered_name(host: Host) -> str:
    try:
        membership = read_membership(host)
    except FleetError:
        return ""
    return membership.name if membership else ""


def plan_notice(plan: Plan, name: str) -> None:
    """It must follow the stop of k3s, whose kubelet would make the Node again."""

    def drop() -> None:
        has_key = plan.host.exists(MACHINE_KEY) and any(map(plan.host.exists, (HUB_FILE, HUB_FILE + COPY)))
        try:
            hub_client(plan.host).request("DELETE", f"/nodes/{name}")
        except FleetError as error:
            unknown = not has_key or (isinstance(error, Denied) and error.status in (401, 404))
            # The key of a machine that an earlier, killed run had the hub drop is no longer known.
            if not (unknown and plan.triggered(DROPPED)):
                cause = "It does not know this machine's key, so it may have done so already." if unknown else error
                plan.result["admin_command"] = command = f"gpufleet node delete {name}"
                plan.warnings.append(f"The hub did not drop {name}. {cause} An admin must run: {command}")
        else:
            plan.manifest.set("pending", DROPPED, True)

    plan.add(f"have the hub drop {name}: its Node, password, registration and tunnel key", drop)
