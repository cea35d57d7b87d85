DOCUMENTATION = r"""
module: etcd_snapshot
short_description: Take a snapshot of the cluster's etcd
description:
  - Runs on a server whose k3s is up. Each run takes a new snapshot, and checks the file against its checksum.
  - A snapshot stays on that server, and is of no use without the server token. The C(backup) playbook saves both.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  name:
    description: The start of the file's name, in lower-case letters, digits, dots and hyphens.
    type: str
    default: manual
  keep:
    description:
      - How many of this module's snapshots of that O(name) stay on the server, the new one included.
      - Older ones go only once the new one has been checked. No other snapshot is removed.
    type: int
    default: 5
"""

EXAMPLES = r"""
- name: Take a snapshot before an upgrade
  gpufleet.core.etcd_snapshot:
    name: upgrade
  register: snapshot
"""

RETURN = r"""
path:
  description: The snapshot, on the server. Empty in check mode.
  type: str
  returned: success
  sample: /var/lib/rancher/k3s/server/db/snapshots/upgrade-gpufleet-hub-1798761600
changes:
  description: What was done, or would be in check mode.
  type: list
  elements: str
  returned: always
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import converge
from ..module_utils.host.components.k3s.snapshot import plan_snapshot


def main() -> None:
    spec = {"name": {"type": "str", "default": "manual"}, "keep": {"type": "int", "default": 5}}
    module = Module(spec)
    converge(module, lambda plan: plan_snapshot(plan, module.params))


if __name__ == "__main__":
    main()
