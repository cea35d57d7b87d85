DOCUMENTATION = r"""
module: node_maintenance
short_description: Take one step of a machine's maintenance
description: It neither holds nor drains the node, and does not reboot it. The playbook C(maintain) does.
extends_documentation_fragment: [gpufleet.core.attributes]
attributes:
  check_mode:
    description: V(started) lists the packages that it would upgrade. The other states do nothing.
    support: partial
  diff_mode:
    description: Shows the packages' versions.
    support: full
options:
  state:
    description:
      - V(started) notes which cards work, and upgrades the packages.
      - V(bootable) fails unless the kernel that boots next has the driver's module, and says whether to reboot.
      - V(working) waits for k3s and for those cards. V(kept) ends the maintenance.
    type: str
    choices: [started, bootable, working, kept]
    required: true
  settings:
    description: The role's C(packages), C(tasks), C(name), C(reboot) and C(allow_reboot), and C(controller_boot_id).
    type: dict
    default: {}
  lent:
    description: Whether the cluster has the machine on record as lent. It then never asks for a reboot.
    type: bool
    default: false
  timeout:
    description: For V(working), how many seconds k3s, and then the cards, may take.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Upgrade OpenSSL on a node that is drained
  gpufleet.core.node_maintenance:
    state: started
    settings: {packages: [openssl, "libssl*"]}
"""

RETURN = r"""
changes:
  description: The packages that were upgraded.
  type: list
  elements: str
  returned: for V(started)
tasks_due:
  description: Whether the caller runs the operator's tasks now.
  type: bool
  returned: for V(started)
reboot:
  description: Why the caller reboots the machine now. Empty if it does not.
  type: str
  returned: for V(bootable)
notes:
  description: What the operator should know, such as a reboot that is still owed.
  type: list
  elements: str
  returned: for V(bootable) and V(working)
boot_id:
  description: The machine's, by which the gate knows that kubelet has reported since.
  type: str
  returned: for V(working)
"""

import os
from typing import Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.engine.manifest import host_lock
from ..module_utils.host.engine.system import Host
from ..module_utils.host.engine.updates import Update
from ..module_utils.host.lifecycle.maintain import settings
from ..module_utils.host.lifecycle.maintain.machine import Machine


def started(machine: Machine, done: "list[Update]") -> "dict[str, Any]":
    changes = [
        f"upgrade {name} from {before} to {after}" if before else f"install {name} {after}"
        for name, before, after in done
    ]
    diff = {
        "before": "".join(f"{each.name} {each.before}\n" for each in done if each.before),
        "after": "".join(f"{each.name} {each.after}\n" for each in done),
    }
    return {"changed": bool(done), "changes": changes, "diff": diff, "tasks_due": machine.runs_tasks}


def main() -> None:
    module = Module(
        {
            "state": {"choices": ["started", "bootable", "working", "kept"], "required": True},
            "settings": {"type": "dict", "default": {}},
            "lent": {"type": "bool", "default": False},
            "timeout": {"type": "int", "default": 300},
        }
    )
    given, state = module.params, module.params["state"]

    def act(host: Host) -> dict[str, Any]:
        machine = Machine(host, settings.read(given["settings"]))
        os.umask(0o022)
        if module.check_mode:
            return started(machine, machine.due()) if state == "started" else {}
        with host_lock(host):
            if state == "started":
                return started(machine, machine.begin())
            if state == "bootable":
                cause, notes = machine.prepare_reboot(not given["lent"])
                return {"reboot": cause, "notes": notes}
            if state == "working":
                return {"notes": machine.settle(given["timeout"]), "boot_id": machine.boot_id}
            machine.keep()
            return {}

    report(module, act)


if __name__ == "__main__":
    main()
