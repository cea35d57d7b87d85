DOCUMENTATION = r"""
module: tunnel
short_description: Keep a reverse SSH tunnel from a registered node to each of the hub's servers
description:
  - Makes the node's keys, gives their public halves to the hub, and runs C(ssh -R) under systemd. It succeeds once a
    server has confirmed the forward.
  - The endpoint's host key and the administrators' key are pinned at the first run.
  - With O(remote_admin), the forward leads to an sshd that has no network socket and lets that key in as root.
    Without, it leads nowhere and no key is authorised. The machine's own sshd is neither used nor changed.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  remote_admin:
    description:
      - Whether the fleet's administrators may log in as root through the tunnel.
      - If unset, the machine keeps its last choice. A new machine allows it unless it is lent.
    type: raw
  lent:
    description: Whether the machine is lent by its owner.
    type: raw
    default: false
  trust_new_keys:
    description: Whether to replace the pinned keys with those that the hub names now.
    type: raw
    default: false
  timeout:
    description: How many seconds to wait for the tunnel.
    type: raw
    default: 60
"""

EXAMPLES = r"""
- name: Open the tunnel, and allow no login through it
  gpufleet.core.tunnel:
    remote_admin: false
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  returned: always
  type: list
  elements: str
  sample: [write /etc/gpufleet/tunnel/ssh_config, restart gpufleet-tunnel.service]
remote_admin:
  description: Whether administrators may log in.
  returned: success
  type: bool
tunnel:
  description: The tunnel's C(state), the C(reason) for what is down, and the state for each of the C(servers).
  returned: success, except in check mode
  type: dict
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install

OPTIONS = {
    "remote_admin": {"type": "raw"},
    "lent": {"type": "raw", "default": False},
    "trust_new_keys": {"type": "raw", "default": False},
    "timeout": {"type": "raw", "default": 60},
}


def run(module: Module) -> None:
    install(module, "tunnel")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
