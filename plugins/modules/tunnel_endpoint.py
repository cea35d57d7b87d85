DOCUMENTATION = r"""
module: tunnel_endpoint
short_description: Accept the nodes' tunnels on a server
description:
  - Runs an unprivileged sshd with its own port, user and configuration, and a keeper that makes its authorised keys
    and live sessions follow the registrations. The machine's own sshd is neither used nor changed.
  - The first server makes the host key and the administrators' key. The others read them from the cluster.
  - Needs a k3s server with the hub, and the environment that the C(gpufleet.core.runtime) role installs.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  port:
    description: The port that nodes and administrators connect to. It must be the same on every server.
    type: raw
    default: 2222
  node_name:
    description: The machine's name in Kubernetes. By default the one it joined under, or one from its hostname.
    type: raw
  runtime_digest:
    description: The digest of the keeper's code. By default it is read from C(/opt/gpufleet/release).
    type: raw
"""

EXAMPLES = r"""
- name: Accept tunnels on another port
  gpufleet.core.tunnel_endpoint:
    port: 2022
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  returned: always
  type: list
  elements: str
  sample: [write /etc/gpufleet/sshd/sshd_config, restart gpufleet-sshd.service]
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install
from ..module_utils.nodes.access.tunnel_layout import DEFAULT_PORT

OPTIONS = {
    "port": {"type": "raw", "default": DEFAULT_PORT},
    "node_name": {"type": "raw"},
    "runtime_digest": {"type": "raw"},
}


def run(module: Module) -> None:
    install(module, "tunnel_endpoint")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
