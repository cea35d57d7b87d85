DOCUMENTATION = r"""
module: gpu_sharing_info
short_description: Read how cards are sliced and partitioned
description:
  - Returns what C(gpufleet sharing show -o json) prints.
extends_documentation_fragment: [gpufleet.core.attributes.info, gpufleet.core.cluster]
options:
  name:
    description: A node's name. Without it, every node that has cards.
    type: str
"""

EXAMPLES = r"""
- name: Read what each node advertises
  gpufleet.core.gpu_sharing_info:
  register: sharing
"""

RETURN = r"""
settings:
  description: The named configurations and the defaults, named as the options of M(gpufleet.core.gpu_sharing).
  type: dict
  returned: success
nodes:
  description: Each node's C(name), C(time_slicing), C(mig), C(state), C(message), C(resources) and C(cards).
  type: list
  elements: dict
  returned: success
"""

from functools import partial
from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(module: Module, ctx: "Context") -> dict[str, Any]:
    from ..module_utils.service import sharing

    return dict(sharing.read(ctx, module.params["name"]))


def main() -> None:
    module = Module({"name": {}, **KUBECONFIG_OPTION})
    with_context(module, partial(run, module))


if __name__ == "__main__":
    main()
