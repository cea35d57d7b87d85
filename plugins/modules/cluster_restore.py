DOCUMENTATION = r"""
module: cluster_restore
short_description: Take one server through a step of a restore
description:
  - The role C(restore) puts the steps in order. Each checks the whole backup and this server first.
  - The first server gets k3s, with the backup's state and keys. The others stop before that, and are emptied after it.
  - A server's earlier data is moved aside in C(/var/lib/rancher/k3s), never deleted.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  src:
    description: A file from M(gpufleet.core.cluster_backup), on the controller.
    type: raw
    required: true
  passphrase:
    description: The passphrase that the backup was encrypted to.
    type: raw
  key_file:
    description: Or else the file on the controller with its key, of age or SSH. The first server needs the runtime.
    type: raw
    default: ~/.config/gpufleet/backup.key
  settings:
    description: As for M(gpufleet.core.k3s), with every key given.
    type: dict
    required: true
  secrets:
    description: As for M(gpufleet.core.k3s).
    type: dict
    default: {}
  allow_overwrite:
    description: Consent, on a server that holds a cluster.
    type: raw
    default: false
  step:
    description: What a further server does. With V(open) the first only decrypts the backup, and changes nothing.
    type: str
    choices: [stop, empty, open]
    default: stop
  kept_nodes:
    description: For the first server, the RV(kept_node) of each server. The Nodes of other servers are deleted.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Restore a lone server, with the settings of the k3s role
  gpufleet.core.cluster_restore:
    src: fleet.tar.gz
    settings: "{{ k3s_settings }}"
"""

RETURN = r"""
backup:
  description: As from M(gpufleet.core.cluster_backup).
  type: dict
  returned: once the file has been checked
encrypted:
  description: Whether the backup is. Those of release 0.1.0 are not.
  type: bool
  returned: once the file has been checked
kept_node:
  description: This server's name, if it was in the backup's cluster and still has its node password. Otherwise empty.
  type: str
  returned: success
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: success
"""

from functools import partial

from ..module_utils.cluster import age
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import enter_runtime
from ..module_utils.glue.host_module import converge
from ..module_utils.host.lifecycle.backup.restoring import plan_step


def main() -> None:
    """The action plugin turns `src` into `backup` and `staged`, and `passphrase` or `key_file` into `key`."""
    module = Module(
        {
            "backup": {"type": "dict", "required": True},
            "staged": {"type": "path"},
            "key": {"type": "dict", "default": {}, "no_log": True},
            "settings": {"type": "dict", "required": True},
            "secrets": {"type": "dict", "default": {}, "no_log": True},
            "allow_overwrite": {"type": "raw", "default": False},
            "step": {"type": "str", "choices": ["stop", "empty", "open"], "default": "stop"},
            "kept_nodes": {"type": "list", "elements": "str", "default": []},
        }
    )
    if key := module.params["key"]:
        enter_runtime(module)
    decrypt = partial(age.decrypt, passphrase=key.get("passphrase", ""), identity=key.get("identity", ""))
    converge(module, lambda plan: plan_step(plan, module.params, decrypt), role="k3s")


if __name__ == "__main__":
    main()
