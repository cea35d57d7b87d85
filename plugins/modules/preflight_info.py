DOCUMENTATION = r"""
module: preflight_info
short_description: Find what would make an install fail or do harm
description: Surveys one host. It lists problems and does not fail for them; M(gpufleet.core.refuse) does that.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  k3s:
    description: The options of M(gpufleet.core.k3s), without its secrets.
    type: dict
    required: true
  runtime:
    description: The options of M(gpufleet.core.runtime).
    type: dict
    required: true
  driver:
    description: The options of M(gpufleet.core.nvidia_driver). If empty, the driver is not judged.
    type: dict
    required: true
  hub_port:
    description: Where the hub listens on a server.
    type: raw
    default: 8443
  tunnel_port:
    description: Where a server accepts tunnels.
    type: raw
    default: 2222
  remote_admin:
    description: Whether administrators may log in through the tunnel, if that is set.
    type: raw
  gpu_node:
    description: Whether the host must have an NVIDIA card.
    type: bool
    default: false
  alone:
    description: Whether the cluster has no other machine, so that no port needs to be open.
    type: bool
    default: false
  cluster_known:
    description: Whether O(k3s) describes the cluster that the host will be in. If not, what depends on that is a note.
    type: bool
    default: true
  min_disk_gib:
    description: Free space that a new node needs under C(/var/lib/rancher).
    type: raw
    default: 10
  admin_key_file:
    description: Where on the controller the admin's key of an earlier cluster on this server would be.
    type: str
  kubeconfig_file:
    description: Likewise, its kubeconfig.
    type: str
"""

EXAMPLES = r"""
- name: Check the machine, with the settings of the other roles
  ansible.builtin.import_role:
    name: gpufleet.core.preflight
"""

RETURN = r"""
problems:
  description: Each has a C(code), a C(message) and a C(fix).
  type: list
  elements: dict
  returned: success
notes:
  description: What is worth knowing, but no reason to stop.
  type: list
  elements: str
  returned: success
node_name:
  description: The name that the host has, or would get, in Kubernetes.
  type: str
  returned: success
address:
  description: The IP address at which other machines would reach the host. The fact C(gpufleet_preflight) has it too.
  type: str
  returned: success
clock_offset:
  description: The least and the most seconds by which the host's clock is ahead of the controller's.
  type: list
  elements: float
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.lifecycle.preflight.survey import survey

OPTIONS = {
    "k3s": {"type": "dict", "required": True},
    "runtime": {"type": "dict", "required": True},
    "driver": {"type": "dict", "required": True},
    "hub_port": {"type": "raw", "default": 8443},
    "tunnel_port": {"type": "raw", "default": 2222},
    "remote_admin": {"type": "raw"},
    "gpu_node": {"type": "bool", "default": False},
    "alone": {"type": "bool", "default": False},
    "cluster_known": {"type": "bool", "default": True},
    "min_disk_gib": {"type": "raw", "default": 10},
    # These two are for the action plugin.
    "admin_key_file": {"type": "str", "no_log": False},
    "kubeconfig_file": {"type": "str"},
}


def run(module: Module) -> None:
    report(module, lambda host: survey(host, module.params))


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
