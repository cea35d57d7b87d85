DOCUMENTATION = r"""
module: node_drain
short_description: Pause or resume nodes
description:
  - Places or lifts one holder's hold on each node. A node is cordoned while any hold stands, and a cordon that was set
    outside gpufleet is never lifted.
  - Running work goes on unless O(evict) is set. DaemonSet pods, mirror pods and finished pods are not work.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  names:
    description: Node names. If one is unknown, no node is changed.
    type: list
    elements: raw
    required: true
  state:
    description: V(paused) places the hold, and V(resumed) lifts it.
    type: str
    choices: [paused, resumed]
    default: paused
  holder:
    description: Whose hold it is, V(admin), V(owner), V(upgrade) or V(mode-switch).
    type: str
    default: admin
  reason:
    description: One line, shown with the hold. Every node can read it. Without it, a standing hold keeps its reason.
    type: raw
  wait:
    description: After pausing, wait until the nodes are empty.
    type: bool
    default: false
  evict:
    description: After pausing, evict all work and wait. Disruption budgets are honoured, and nothing is deleted.
    type: bool
    default: false
  stop_vms:
    description: With O(evict), shut down the VMs that insist on a migration and cannot have one. Otherwise it refuses.
    type: bool
    default: false
  timeout:
    description: Seconds after which O(wait) and O(evict) fail, naming what is left. The holds stay.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Empty two nodes
  gpufleet.core.node_drain:
    names: [gpu-1, gpu-2]
    reason: New power supplies
    evict: true
    timeout: 600
"""

RETURN = r"""
changes:
  description: Each hold that was placed or lifted and each eviction that was asked for, or in check mode would be.
  type: list
  elements: str
  returned: always
nodes:
  description: By name, each node's own C(changes), C(diff), C(msg) and C(failed), and its status as C(node).
  type: dict
  returned: unless it was refused
"""


from ..module_utils.cluster.holds import node_drain
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context


def main() -> None:
    module = Module(
        {
            "names": {"type": "list", "elements": "raw", "required": True},
            "state": {"choices": ["paused", "resumed"], "default": "paused"},
            "holder": {"default": "admin"},
            "reason": {"type": "raw"},
            "wait": {"type": "bool", "default": False},
            "evict": {"type": "bool", "default": False},
            "stop_vms": {"type": "bool", "default": False},
            "timeout": {"type": "int", "default": 300},
            **KUBECONFIG_OPTION,
        }
    )
    with_context(module, lambda ctx: node_drain.run(ctx.api, module.params, module.check_mode, ctx.audit))


if __name__ == "__main__":
    main()
