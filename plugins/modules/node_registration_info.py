DOCUMENTATION = r"""
module: node_registration_info
short_description: Ask the hub whether this machine could register, and with which settings
description:
  - Fails with the reason if the token is mistyped, expired, used or revoked, if the name is taken, or if the hub has
    the wrong certificate. The token is not used up.
  - A machine that is registered needs no token.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  token:
    description: A registration token.
    type: str
  node_name:
    description: The name in Kubernetes. By default it is derived from the hostname.
    type: raw
  allow_rejoin:
    description: Consent to joining afresh, as for M(gpufleet.core.k3s).
    type: raw
"""

EXAMPLES = r"""
- name: Check the token before anything changes
  gpufleet.core.node_registration_info:
    token: "{{ gpufleet_token }}"
  register: hub
"""

RETURN = r"""
node_name:
  description: The name that the machine has, or would get.
  type: str
  returned: success
owner:
  description: The user whose machine it is, or would be.
  type: str
  returned: success
version:
  description: The hub's version of gpufleet.
  type: str
  returned: success
cluster:
  description: As from M(gpufleet.core.k3s_cluster_info), but without other machines' names.
  type: dict
  returned: success
variables:
  description: The cluster's network settings and the operator's mirrors, by the names of their variables.
  type: dict
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.components.registration.register import preview


def main() -> None:
    module = Module(
        {
            "token": {"type": "str", "no_log": True},
            "node_name": {"type": "raw"},
            "allow_rejoin": {"type": "raw"},
        }
    )
    report(module, lambda host: preview(host, module.params))


if __name__ == "__main__":
    main()
