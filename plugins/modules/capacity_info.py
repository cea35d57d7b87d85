DOCUMENTATION = r"""
module: capacity_info
short_description: Read what GPUs there are, what is in use and what is available
description:
  - Returns what C(gpufleet capacity -o json) prints. It works on any Kubernetes cluster with NVIDIA's labels.
extends_documentation_fragment: [gpufleet.core.attributes.info, gpufleet.core.cluster]
options:
  cluster:
    description: Only this cluster. The one that O(kubeconfig) leads to is V(main). Without it, all.
    type: raw
  search:
    description: Only nodes with all these words in their name, IP address, product or status.
    type: raw
  status:
    description: Only nodes that are V(Ready), V(Maintenance), V(Provisioning) or V(Not Ready).
    type: raw
  type:
    description: Only this resource, such as V(nvidia.com/gpu), and the nodes that have it.
    type: raw
  available:
    description: Only rows with something available.
    type: bool
    default: false
  sort:
    description: A field of the rows. A leading V(-) puts the greatest first.
    type: raw
"""

EXAMPLES = r"""
- name: Find the nodes with free cards, the emptiest first
  gpufleet.core.capacity_info:
    type: nvidia.com/gpu
    available: true
    sort: -available
  register: capacity
"""

RETURN = r"""
resources:
  description: For each cluster and resource, C(total), C(pool_allocated), C(in_use), C(available) and the rest.
  type: list
  elements: dict
  returned: success
nodes:
  description: For each GPU node, C(physical_gpus), C(total_instances), C(allocated), C(available) and the rest.
  type: list
  elements: dict
  returned: success
clusters:
  description: Each cluster's C(name) and C(state). A further one that cannot be read is C(stale), and has no rows.
  type: list
  elements: dict
  returned: success
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..module_utils.base.values import as_text
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.kube.client import KubeClient

if TYPE_CHECKING:
    from ..module_utils.service.core import Context

TEXTS = ("cluster", "search", "status", "type", "sort")
PATIENCE = 60


def run(ctx: "Context", module: Module) -> dict[str, Any]:
    from ..module_utils.cluster.capacity import tables
    from ..module_utils.service import capacity

    cluster, search, status, resource, sort = (as_text(module.params[name], name) for name in TEXTS)
    narrowed = tables.selection("", search, sort, status=status, type=resource, available=module.params["available"])
    ctx = replace(ctx, api=KubeClient(ctx.api.kubeconfig, PATIENCE))
    report = narrowed(capacity.read(ctx, cluster.lower()))
    stale = [f"Cluster {each['name']} is left out. {each['problem']}" for each in report["clusters"] if each["stale"]]
    for warning in (*report["warnings"], *stale):
        module.warn(warning)
    return {"resources": report["resources"], "nodes": report["nodes"], "clusters": report["clusters"]}


def main() -> None:
    module = Module(
        {
            **{name: {"type": "raw"} for name in TEXTS},
            "available": {"type": "bool", "default": False},
            **KUBECONFIG_OPTION,
        }
    )
    with_context(module, lambda ctx: run(ctx, module))


if __name__ == "__main__":
    main()
