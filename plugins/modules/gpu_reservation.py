DOCUMENTATION = r"""
module: gpu_reservation
short_description: Give namespaces first call on single cards
description:
  - A pod with the label C(gpufleet.io/reservation) that asks for C(nvidia.com/gpu) runs on one of the cards, and evicts
    a pod that has borrowed it. Claimants that run are left to finish when the reservation changes.
  - It succeeds once each of the nodes that is up shows the change.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  name:
    description: Up to 40 letters and digits, with hyphens between them. Names that differ only in case are one.
    type: str
    required: true
  gpus:
    description:
      - Each is C(NODE:INDEX), C(NODE:UUID) or C(NODE:PCI-ADDRESS).
      - The UUID is stored. At later runs the same index or address means that same card, even if it has moved.
    type: list
    elements: raw
  namespaces:
    description: Those whose pods may claim the cards.
    type: list
    elements: raw
  exclusive:
    description: Whether other pods are kept off the cards even while no claimant runs.
    type: bool
    default: false
  state:
    description: V(present) needs O(gpus) and O(namespaces).
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
- name: Reserve the first card of node-a
  gpufleet.core.gpu_reservation:
    name: CertainOne
    gpus: ["node-a:0"]
    namespaces: [team-a]
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: success
reservation:
  description: Its C(name), C(resource), C(namespaces), C(exclusive), and C(cards) by C(node) and C(uuid).
  type: dict
  returned: when present
"""

from functools import partial
from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.glue.outcome_module import result

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(module: Module, ctx: "Context") -> dict[str, Any]:
    from ..module_utils.service import reservations, sharing_inventory

    spec = sharing_inventory.reservation_spec(
        {key: value for key, value in module.params.items() if key != "kubeconfig"}
    )
    return result(
        module, ctx, lambda on, dry_run: reservations.apply(on, [spec], dry_run, remember=True)[0], "reservation"
    )


def main() -> None:
    module = Module(
        {
            "name": {"type": "str", "required": True},
            "gpus": {"type": "list", "elements": "raw"},
            "namespaces": {"type": "list", "elements": "raw"},
            "exclusive": {"type": "bool", "default": False},
            "state": {"choices": ["present", "absent"], "default": "present"},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "present", ("gpus", "namespaces"))],
    )
    with_context(module, partial(run, module))


if __name__ == "__main__":
    main()
