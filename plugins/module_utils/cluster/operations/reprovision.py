"""Whether a node may be re-provisioned."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...base.errors import FleetError
from ...base.values import as_bool, as_count
from ...kube.client import KubeClient
from ...kube.paths import NODES
from ...nodes import holds
from ...nodes.status import REGISTRATIONS

WARNING = "The node takes no work meanwhile. The work that runs on it is evicted, and may not finish."
LONGEST_DRAIN = 24 * 3600


def obstacle(registration: Mapping[str, Any] | None, node: Mapping[str, Any] | None) -> str:
    """Why it is disabled for this node. Empty if it is not."""
    if registration is None or registration["spec"].get("removing"):
        return "The node is not registered with this hub, so the worker has no way to it."
    name, spec = registration["metadata"]["name"], registration["spec"]
    if not spec.get("remoteAdmin"):
        fix = "Its owner can allow it with `sudo gpufleet node remote-admin on`."
        return f"{name} does not allow remote administration. {fix}"
    if node is None:
        return f"{name} is not part of the cluster, and joining takes a token. Install it again."
    if not spec.get("hostKey"):
        return f"{name} has not set up its tunnel. Finish its install."
    # One whose upgrade has failed for good may need just this repair.
    if any(hold["holder"] == holds.UPGRADE and not hold["reason"].startswith("failed: ") for hold in holds.read(node)):
        return f"{name} is being upgraded. Let the rollout end, or if it was cut short, run it again."
    return ""


def check(api: KubeClient, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {
        "timeout": as_count(given["timeout"], "The drain's timeout", 1, LONGEST_DRAIN),
        **{switch: as_bool(given[switch], switch) for switch in ("allow_reboot", "stop_vms")},
    }
    registration, node = api.get(REGISTRATIONS, name), api.get(NODES, name)
    if registration is None and node is None:
        raise holds.NoSuchNode(name)
    if reason := obstacle(registration, node):
        raise FleetError(reason)
    if parameters["allow_reboot"] and registration and registration["spec"].get("lent"):
        raise FleetError(f"{name} is lent, so only its owner may reboot it. Ask again without allowing a reboot.")
    return parameters
