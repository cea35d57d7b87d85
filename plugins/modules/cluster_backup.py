DOCUMENTATION = r"""
module: cluster_backup
short_description: Save the cluster in a file on the controller
description:
  - Runs on a server whose k3s is up. The file holds a snapshot of etcd, with the hub's keys, and the server token.
  - Whoever reads the file owns the cluster, so it gets mode 0600. It is checked before it gets its name.
author: The gpufleet authors
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  dest:
    description:
      - A folder, in which the file is named after the time, or a file. A new folder must end in a slash.
      - A file that is there is replaced only if it is a backup of the same cluster.
    type: raw
    required: true
"""

EXAMPLES = r"""
- name: Back the cluster up
  gpufleet.core.cluster_backup:
    dest: ~/backups/
"""

RETURN = r"""
path:
  description: The file, on the controller.
  type: str
  returned: success
backup:
  description: When it was C(created), its C(k3s_version), and the cluster's addresses and public keys.
  type: dict
  returned: success
changes:
  description: What was done, or in check mode would be.
  type: list
  elements: str
  returned: success
"""

from ..module_utils.ansible_module import Module
from ..module_utils.host.backup.saving import plan_saving
from ..module_utils.module import converge


def main() -> None:
    """The action plugin takes `dest`, and gives this half a place on the server."""
    module = Module(argument_spec={"staged": {"type": "path", "required": True}}, supports_check_mode=True)
    converge(module, lambda plan: plan_saving(plan, module.params["staged"]))


if __name__ == "__main__":
    main()
