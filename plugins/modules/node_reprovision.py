DOCUMENTATION = r"""
module: node_reprovision
short_description: Have the worker re-provision a node
description:
  - The worker drains the node, brings it back to its recorded settings through its tunnel, and verifies it.
  - This waits for the end. Each run is a change.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  name:
    description: The node. It must allow remote administration.
    type: raw
    required: true
  timeout:
    description: Seconds that the drain may take.
    type: int
    default: 300
  stop_vms:
    description: Whether to shut down VMs that cannot migrate.
    type: bool
    default: false
  allow_reboot:
    description: Whether to reboot if the driver needs it. It is refused for a lent machine.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Repair a node
  gpufleet.core.node_reprovision:
    name: gpu-1
    timeout: 600
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: unless it was refused
operation:
  description: As C(gpufleet operation show -o json) prints it, with the C(log).
  type: dict
  returned: unless it was refused, or in check mode
"""

from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.nodes import drain, holds

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(ctx: "Context", module: Module) -> dict[str, Any]:
    from ..module_utils.service import nodes, operations

    name = holds.as_node_name(module.params["name"])
    parameters = {key: module.params[key] for key in ("timeout", "stop_vms", "allow_reboot")}
    operations.reprovision(ctx, name, dry_run=True, **parameters)
    changes = [f"evict {drain.title(work)} from {name}" for work in nodes.read(ctx, name)["work"]]
    changes.append(f"re-provision {name}")
    result = {"changed": True, "changes": changes, "diff": {"prepared": "".join(f"* {c}\n" for c in changes)}}
    if module.check_mode:
        return result
    ended = operations.wait(ctx, operations.reprovision(ctx, name, **parameters))
    if ended["state"] == "failed":
        result = {"changed": True, "changes": [], "failed": True}
    return {**result, "msg": ended["message"], "operation": ended}


def main() -> None:
    module = Module(
        {
            "name": {"type": "raw", "required": True},
            "timeout": {"type": "int", "default": 300},
            "stop_vms": {"type": "bool", "default": False},
            "allow_reboot": {"type": "bool", "default": False},
            **KUBECONFIG_OPTION,
        }
    )
    with_context(module, lambda ctx: run(ctx, module))


if __name__ == "__main__":
    main()
