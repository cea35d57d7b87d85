DOCUMENTATION = r"""
module: cluster
short_description: Show a further cluster's capacity beside this one's
description:
  - Stores a cluster's address and credential in a Secret, from which the hub and C(gpufleet capacity) read it.
  - Nothing in that cluster changes. The credential needs only to list and watch nodes, pods and resource quotas.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  name:
    description: Up to 63 letters, digits, hyphens and dots. V(main) is the hub's own cluster.
    type: raw
    required: true
  content:
    description:
      - The text of the further cluster's kubeconfig, with a token or a certificate embedded. Needed with V(present).
      - One that names a file, a plugin or a proxy is refused.
    type: raw
  context:
    description: The context to use. Without it, the current one.
    type: raw
  verify:
    description: Whether to make sure, before a change, that the cluster can be read with this credential.
    type: bool
    default: true
  state:
    description: Whether the cluster is shown.
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
- name: Show the cluster in the other building
  gpufleet.core.cluster:
    name: annex
    content: "{{ lookup('ansible.builtin.file', 'annex.kubeconfig') }}"
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: success
"""

import json
from typing import TYPE_CHECKING, Any

from ..module_utils.base.values import as_text
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(ctx: "Context", module: Module) -> dict[str, Any]:
    from ..module_utils.cluster.capacity import clusters
    from ..module_utils.service import capacity

    options, name = module.params, clusters.as_name(module.params["name"])
    if options["state"] == "absent":
        outcome = capacity.remove_cluster(ctx, name, module.check_mode)
    else:
        text = options["content"] if isinstance(options["content"], str) else json.dumps(options["content"])
        context = as_text(options["context"], "context")
        outcome = capacity.add_cluster(ctx, name, text.encode(), context, options["verify"], module.check_mode)
    for warning in outcome["warnings"]:
        module.warn(warning)
    if not outcome["changed"]:
        return {"changed": False, "changes": []}
    change = f"{clusters.verb(outcome)} cluster {name}"
    return {"changed": True, "changes": [change], **({"diff": {"prepared": f"* {change}\n"}} if module._diff else {})}


def main() -> None:
    module = Module(
        {
            "name": {"type": "raw", "required": True},
            "content": {"type": "raw", "no_log": True},
            "context": {"type": "raw"},
            "verify": {"type": "bool", "default": True},
            "state": {"choices": ["present", "absent"], "default": "present"},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "present", ["content"])],
    )
    with_context(module, lambda ctx: run(ctx, module))


if __name__ == "__main__":
    main()
