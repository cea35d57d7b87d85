DOCUMENTATION = r"""
module: node_registration
short_description: Register this machine with the hub
description:
  - Gives the machine a key of its own, and redeems a registration token with it. The hub is verified first.
  - For an agent that must join it also fetches a bootstrap token, which M(gpufleet.core.k3s) then uses.
  - A machine that must register and was given no O(token) changes nothing and returns RV(needs_token). One that is
    registered uses no token, and goes on with a warning if the hub cannot be reached.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  token:
    description: A registration token. Quotes, spaces and line breaks in it do no harm.
    type: str
  cluster:
    description: From M(gpufleet.core.k3s_cluster_info) or M(gpufleet.core.node_registration_info). By default the hub
      is asked, for which the machine needs a O(token) or a registration.
    type: dict
  node_name:
    description: The name in Kubernetes. By default it is derived from the hostname.
    type: raw
  role:
    description: What the machine is to k3s.
    type: str
    choices: [agent, server]
    default: agent
  first:
    description: Whether this server started the cluster.
    type: bool
    default: false
  hub_port:
    description: Where the hub listens on a server.
    type: raw
    default: 8443
  owner:
    description: The user whose node it should be. If that differs, the machine needs a token that grants it.
    type: raw
  lent:
    description: Likewise, whether it should count as lent.
    type: raw
  variables:
    description: Likewise, the variables that should be kept with it.
    type: raw
  allow_rejoin:
    description: Consent to joining afresh, as for M(gpufleet.core.k3s).
    type: raw
"""

EXAMPLES = r"""
- name: Register with a token
  gpufleet.core.node_registration:
    token: "{{ gpufleet_token }}"
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: always
node_name:
  description: The machine's name in Kubernetes.
  type: str
  returned: success
needs_token:
  description: Whether the module must be called again with a O(token).
  type: bool
  returned: success
joined:
  description: Whether the machine is a Node of the cluster already.
  type: bool
  returned: success
registration:
  description: Its C(owner), C(lent), C(tunnel_port) and the rest, as the hub has them.
  type: dict
  returned: when it is registered and the hub answers
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install

OPTIONS = {
    "token": {"type": "str", "no_log": True},
    "cluster": {"type": "dict"},
    "role": {"choices": ["agent", "server"], "default": "agent"},
    "first": {"type": "bool", "default": False},
    "hub_port": {"type": "raw", "default": 8443},
    **{name: {"type": "raw"} for name in ("node_name", "owner", "lent", "variables", "allow_rejoin")},
}


def run(module: Module) -> None:
    install(module, "node_registration")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
