DOCUMENTATION = r"""
module: node_upgrade_info
short_description: Find what an upgrade would change on a machine
description: Compares what is installed with the settings, and says what is in the way.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  k3s:
    description: The O(gpufleet.core.k3s#module:settings) of M(gpufleet.core.k3s), of which it reads the version.
    type: dict
    default: {}
  driver:
    description: The options of M(gpufleet.core.nvidia_driver). Without them the driver is not looked at.
    type: dict
    default: {}
  allow_downgrade:
    description: Whether an older driver may be asked for.
    type: raw
    default: false
"""

EXAMPLES = r"""
- name: See what driver 620 would mean here
  gpufleet.core.node_upgrade_info:
    driver: {branch: 620}
"""

RETURN = r"""
node_name:
  description: The machine's node. Empty if it has not joined, and then nothing else is returned.
  type: str
  returned: success
versions:
  description: Those of C(k3s) and C(gpufleet). During an upgrade, the ones from before it.
  type: dict
  returned: if it has joined
driver:
  description: C(from) and C(to), or null if the driver stays.
  type: dict
  returned: if it has joined
reboot:
  description: Why the driver's change needs a reboot. Empty if it needs none.
  type: str
  returned: if it has joined
in_use:
  description: How the owner is using the machine. Empty if they are not.
  type: str
  returned: if it has joined
unfinished:
  description: Whether an upgrade has started here and not ended.
  type: bool
  returned: if it has joined
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.lifecycle.upgrade.survey import survey


def main() -> None:
    module = Module(
        {
            "k3s": {"type": "dict", "default": {}},
            "driver": {"type": "dict", "default": {}},
            "allow_downgrade": {"type": "raw", "default": False},
        }
    )
    report(module, lambda host: survey(host, module.params))


if __name__ == "__main__":
    main()
