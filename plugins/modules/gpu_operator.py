DOCUMENTATION = r"""
module: gpu_operator
short_description: Run NVIDIA's GPU Operator on chosen nodes
description:
  - Has k3s install the operator's chart, with the fleet's time-slicing and MIG configurations, and keeps it off all
    other nodes. It waits until the operator is ready and the O(nodes) offer cards.
  - The operator is removed with its last node. One that gpufleet did not install means a refusal.
  - The role C(gpu_operator) also prepares the machines. This module refuses a node that the guardian serves.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  nodes:
    description: Nodes to give to the operator. Those that it has stay, unless they are in O(release).
    type: list
    elements: raw
    default: []
  release:
    description: Nodes to take from it.
    type: list
    elements: raw
    default: []
  repository:
    description: The Helm repository.
    type: raw
    default: https://helm.ngc.nvidia.com/nvidia
  version:
    description: The chart's version.
    type: raw
    default: v26.7.0
  values:
    description: Further values for the chart. One that gpufleet sets is refused.
    type: raw
  timeout:
    description: Seconds for each wait.
    type: raw
    default: 900
"""

EXAMPLES = r"""
- name: Give a node to the GPU Operator
  gpufleet.core.gpu_operator:
    nodes: [dgx-1]
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: unless it was refused
nodes:
  description: All the operator's nodes.
  type: list
  elements: str
  returned: success
"""

from typing import TYPE_CHECKING, Any

from ..module_utils.cluster.gpu_operator.chart import REPOSITORY, VERSION
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def main() -> None:
    module = Module(
        {
            **{name: {"type": "list", "elements": "raw", "default": []} for name in ("nodes", "release")},
            "repository": {"type": "raw", "default": REPOSITORY},
            "version": {"type": "raw", "default": VERSION},
            "values": {"type": "raw"},
            "timeout": {"type": "raw", "default": 900},
            **KUBECONFIG_OPTION,
        }
    )

    def act(ctx: "Context") -> dict[str, Any]:
        from ..module_utils.cluster.gpu_operator.install import converge

        return converge(ctx.api, module.params, module.check_mode, ctx.audit)

    with_context(module, act)


if __name__ == "__main__":
    main()
