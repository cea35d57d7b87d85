DOCUMENTATION = r"""
module: node_upgrade
short_description: Take a machine to other versions, or back
description:
  - Changes the driver, gpufleet and k3s, and succeeds when every card that worked before works again. Until
    O(state=kept), the machine remembers what it had.
  - It neither holds nor drains the node, and checks no version skew. The playbook C(upgrade) does.
extends_documentation_fragment: [gpufleet.core.attributes]
attributes:
  check_mode:
    description: Changes nothing, and predicts nothing. M(gpufleet.core.node_upgrade_info) does that.
    support: partial
  diff_mode:
    description: There is no diff.
    support: none
options:
  state:
    description: V(upgraded) makes the change, V(reverted) takes it back, and V(kept) forgets the earlier versions.
    type: str
    choices: [upgraded, reverted, kept]
    required: true
  target:
    description: The C(k3s) version, and the C(driver) with its source, branch, flavor and version. Either may be empty.
      V(kept) fails unless the machine has them, and the release in C(gpufleet).
    type: dict
    default: {}
  settings:
    description: The options of the modules for C(k3s), the C(driver) and the C(runtime).
    type: dict
    default: {}
  bundle:
    description: If gpufleet is to change, the result of the lookup P(gpufleet.core.bundle#lookup).
    type: str
    default: ""
  allow_reboot:
    description: Whether the caller reboots when RV(reboot_required) is true. A lent machine never asks for that.
    type: bool
    default: false
  timeout:
    description: How many seconds k3s, and then the cards, may take.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Take back an upgrade that has failed
  gpufleet.core.node_upgrade:
    state: reverted
"""

RETURN = r"""
changes:
  description: What was done.
  type: list
  elements: str
  returned: always
reboot_required:
  description: Whether the machine must be rebooted, and the module be run again.
  type: bool
  returned: success
declined:
  description: Why the machine was left as it was, if it turned out to need a reboot that is not allowed.
  type: str
  returned: success
"""

import os
from typing import Any

from ..module_utils.base.errors import FleetError
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.components.protection.settings import ROLE as PROTECTION
from ..module_utils.host.engine.manifest import Manifest, host_lock
from ..module_utils.host.engine.system import Host
from ..module_utils.host.lifecycle.upgrade.steps import Upgrade
from ..module_utils.host.lifecycle.upgrade.survey import check_versions
from ..module_utils.nodes.maintenance import Declined


def main() -> None:
    module = Module(
        {
            "state": {"choices": ["upgraded", "reverted", "kept"], "required": True},
            "target": {"type": "dict", "default": {}},
            "settings": {"type": "dict", "default": {}},
            "bundle": {"type": "str", "default": "", "no_log": True},
            "allow_reboot": {"type": "bool", "default": False},
            "timeout": {"type": "int", "default": 300},
        }
    )
    given = module.params

    def act(host: Host) -> dict[str, Any]:
        upgrade, result = Upgrade(host, given["timeout"]), dict[str, Any](reboot_required=False, declined="")
        if module.check_mode:
            return {**result, "changes": []}
        os.umask(0o022)
        with host_lock(host):
            may_reboot = given["allow_reboot"] and PROTECTION not in Manifest(host).section("settings")
            try:
                if given["state"] == "upgraded":
                    cause = upgrade.forward(given["target"], given["settings"], given["bundle"], may_reboot)
                    result["reboot_required"] = bool(cause)
                elif given["state"] == "reverted":
                    result["reboot_required"] = bool(upgrade.back("it failed", may_reboot))
                else:
                    check_versions(host, given["target"])
                    upgrade.keep()
            except Declined as error:
                result["declined"] = str(error)
            except (FleetError, OSError) as error:
                result.update(failed=True, msg=str(error))
        for warning in dict.fromkeys(upgrade.warnings):
            module.warn(warning)
        return {**result, "changed": bool(upgrade.changes), "changes": upgrade.changes}

    report(module, act)


if __name__ == "__main__":
    main()
