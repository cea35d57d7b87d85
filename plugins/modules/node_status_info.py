DOCUMENTATION = r"""
module: node_status_info
short_description: Read the status of nodes
description:
  - Returns what C(gpufleet node list -o json) prints, from the cluster alone, so it also covers nodes that are down.
extends_documentation_fragment: [gpufleet.core.attributes.info, gpufleet.core.cluster]
options:
  names:
    description: Node names. Unknown ones are left out of the result. Without it, all nodes.
    type: list
    elements: raw
"""

EXAMPLES = r"""
- name: Read the status of all nodes
  gpufleet.core.node_status_info:
  register: fleet
"""

RETURN = r"""
nodes:
  description: By name, each node's status as C(node), and one line about it as C(msg).
  type: dict
  returned: success
"""

from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.nodes import status
from ..module_utils.nodes.holds import as_node_name

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(ctx: "Context", module: Module) -> dict[str, Any]:
    from ..module_utils.service import nodes

    wanted = None if module.params["names"] is None else set(map(as_node_name, module.params["names"]))
    found = [node for node in nodes.listing(ctx) if wanted is None or node["name"] in wanted]
    return {"nodes": {node["name"]: {"node": node, "msg": status.summary(node)} for node in found}}


def main() -> None:
    module = Module(
        {
            "names": {"type": "list", "elements": "raw"},
            **KUBECONFIG_OPTION,
        }
    )
    with_context(module, lambda ctx: run(ctx, module))


if __name__ == "__main__":
    main()
