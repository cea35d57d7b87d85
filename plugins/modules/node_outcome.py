DOCUMENTATION = r"""
module: node_outcome
short_description: Report one node's part of a call that was made for many
description:
  - Runs on the controller. It lets each host of a play be changed, fail or stay as it was by itself, after one call of
    M(gpufleet.core.node_drain) or M(gpufleet.core.node_status_info) for all of them.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  name:
    description: The node's name.
    type: str
    required: true
  result:
    description: What that call returned.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Report this node
  gpufleet.core.node_outcome:
    name: gpu-1
    result: "{{ drained }}"
"""

RETURN = r"""
node:
  description: The node's status.
  type: dict
  returned: when it could be read
"""
