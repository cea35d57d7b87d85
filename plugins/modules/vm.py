DOCUMENTATION = r"""
module: vm
short_description: Rent a VM with a GPU
description:
  - Queues a VM in a pool, as C(gpufleet vm create) does. A VM of that name with the same options, script and
    cloud-init is left as it is, and one with others is refused, since they apply only at its first boot.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  name:
    description: The VM's name.
    type: str
    required: true
  pool:
    description: The pool that it runs in.
    type: str
    required: true
  options:
    description:
      - Needed to create it. C(ssh_keys) has the lines of public keys. The others are optional, and are C(gpu),
        C(model), C(cpu), C(memory), C(disk), C(image), C(image_sha256), C(driver) and C(lent).
    type: dict
  hours:
    description: The length of a rental that this task begins. By default 8 for the first, and then as the last.
    type: str
  hours_left:
    description: Extends the rental of a VM that has less than half of this left, so that it has all of it.
    type: str
  startup_script:
    description: The text of a script that root runs at the first boot.
    type: str
  cloud_init:
    description: The text of a cloud-config of your own.
    type: str
  wait:
    description: Whether to wait until its sshd answers, it has stopped, or it has gone.
    type: bool
    default: true
  state:
    description:
      - V(present) creates it, and leaves one that has stopped. V(started) also begins a new rental for that.
      - V(stopped) ends its rental, and V(absent) deletes it with its disk.
    type: str
    choices: [present, started, stopped, absent]
    default: present
"""

EXAMPLES = r"""
- name: Rent a VM for the day
  gpufleet.core.vm:
    name: workshop
    pool: team-a
    hours: 8
    state: started
    options:
      gpu: 1
      ssh_keys: "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
"""

RETURN = r"""
vm:
  description: As C(gpufleet vm status -o json) prints it.
  type: dict
  returned: unless it is absent
"""

from functools import partial
from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(module: Module, ctx: "Context") -> dict[str, Any]:
    from ..module_utils.service.work import vm_states

    given = {key: value for key, value in module.params.items() if key != "kubeconfig"}
    return vm_states.ensure(ctx.rehearsing(module.check_mode), vm_states.Wanted(**given))


def main() -> None:
    module = Module(
        {
            "name": {"type": "str", "required": True},
            "pool": {"type": "str", "required": True},
            "options": {"type": "dict"},
            "hours": {"type": "str"},
            "hours_left": {"type": "str"},
            "startup_script": {"type": "str", "no_log": True},
            "cloud_init": {"type": "str", "no_log": True},
            "wait": {"type": "bool", "default": True},
            "state": {"choices": ["present", "started", "stopped", "absent"], "default": "present"},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "present", ("options",))],
    )
    with_context(module, partial(run, module), timeout=120)


if __name__ == "__main__":
    main()
