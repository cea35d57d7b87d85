DOCUMENTATION = r"""
module: node_maintenance_info
short_description: Find what a maintenance would do on a machine
description: Asks the package sources, and says what is in the way. It leaves apt's lists alone, and refreshes dnf's.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  settings:
    description: As O(gpufleet.core.node_maintenance#module:settings).
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: See which packages are due
  gpufleet.core.node_maintenance_info:
    settings: {packages: all}
"""

RETURN = r"""
node_name:
  description: The machine's node. Empty if it has not joined, and then nothing else is returned.
  type: str
  returned: success
work:
  description: A few words on the C(packages) and the C(tasks) that are due, if any are.
  type: dict
  returned: if it has joined
reboot:
  description: Why it needs a reboot, as far as that shows beforehand. Empty if it needs none.
  type: str
  returned: if it has joined
unfinished:
  description: Whether a maintenance has started here and not passed the gate.
  type: bool
  returned: if it has joined
"""

from dataclasses import asdict
from typing import Any

from ..module_utils.base.errors import Refused
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.engine.system import Host
from ..module_utils.host.lifecycle.maintain import settings
from ..module_utils.host.lifecycle.maintain.machine import Machine


def main() -> None:
    module = Module({"settings": {"type": "dict", "default": {}}})

    def read(host: Host) -> dict[str, Any]:
        try:
            return Machine(host, settings.read(module.params["settings"])).survey()
        except Refused as refusal:
            # The plan refuses for these, where it would skip a machine that only failed.
            found = Machine(host, settings.Settings()).survey()
            return {**found, "asked": True, "problems": [asdict(problem) for problem in refusal.problems]}

    report(module, read)


if __name__ == "__main__":
    main()
