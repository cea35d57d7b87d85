DOCUMENTATION = r"""
module: gpu_taint
short_description: Keep pods that ask for no GPU off GPU nodes
description:
  - Puts C(nvidia.com/gpu=Present:NoSchedule) on the GPU nodes that are not servers, also on those that join later.
  - Pods and VMs that ask for a GPU tolerate it without saying so. Nothing that runs is evicted.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  enabled:
    description: V(false) takes off only the taints that gpufleet has set.
    type: bool
    required: true
"""

EXAMPLES = r"""
- name: Keep GPU nodes for GPU work
  gpufleet.core.gpu_taint:
    enabled: true
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: success
taint:
  description: Whether it is C(enabled).
  type: dict
  returned: success
"""

from functools import partial
from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.glue.outcome_module import result

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(module: Module, ctx: "Context") -> dict[str, Any]:
    from ..module_utils.service import taint

    return result(module, ctx, lambda on, dry_run: taint.switch(on, module.params["enabled"], dry_run), "taint")


def main() -> None:
    module = Module(
        {
            "enabled": {"type": "bool", "required": True},
            **KUBECONFIG_OPTION,
        }
    )
    with_context(module, partial(run, module))


if __name__ == "__main__":
    main()
