DOCUMENTATION = r"""
module: restore
short_description: Bring one part of a node back to its recorded settings
description:
  - Does what the role of that name does, with the settings in the machine's own manifest, and restarts its service.
  - A role that has never run on the machine is passed over.
  - It does not drain the node. The worker runs it for the playbook C(reprovision), which does.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  part:
    description: The role. V(check) only checks that the record is enough to work from.
    type: str
    required: true
    choices: [check, runtime, nvidia_driver, owner_protection, k3s, gpu_guardian]
  node_name:
    description: The node that is meant. A machine that joined under another name is refused.
    type: str
    required: true
  cluster:
    description: The C(url), C(version) and C(ca_hash) of the cluster.
    type: dict
    required: true
  ready:
    description: Whether the Node is Ready. A server's k3s is restarted without a change only if it is not.
    type: bool
    default: true
  variables:
    description: The registration's variables. The driver's branch, flavour and source outrank the record.
    type: dict
    default: {}
  allow_reboot:
    description: Whether the driver may ask for a reboot. On a lent machine it never may.
    type: bool
    default: false
  controller_boot_id:
    description: By which the controller's own machine is known, which is never rebooted.
    type: str
    default: ""
  bundle:
    description: For V(runtime), the result of the lookup P(gpufleet.core.bundle#lookup).
    type: str
"""

EXAMPLES = r"""
- name: Repair k3s
  gpufleet.core.restore:
    part: k3s
    node_name: gpu-1
    cluster: "{{ found['cluster'] }}"
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: always
reboot_required:
  description: Whether the machine must be rebooted, and this part be run again.
  type: bool
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import converge
from ..module_utils.host.components.registry import restored
from ..module_utils.host.lifecycle.restore import plan_part


def main() -> None:
    module = Module(
        {
            "part": {"type": "str", "required": True, "choices": ["check", *(part.name for part in restored())]},
            "node_name": {"type": "str", "required": True},
            "cluster": {"type": "dict", "required": True},
            "ready": {"type": "bool", "default": True},
            "variables": {"type": "dict", "default": {}},
            "allow_reboot": {"type": "bool", "default": False},
            "controller_boot_id": {"type": "str", "default": ""},
            "bundle": {"type": "str", "no_log": True},
        },
        required_if=[("part", "runtime", ["bundle"])],
    )
    converge(module, lambda plan: plan_part(plan, module.params))


if __name__ == "__main__":
    main()
