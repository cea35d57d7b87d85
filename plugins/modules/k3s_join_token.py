DOCUMENTATION = r"""
module: k3s_join_token
short_description: Make or revoke the tokens with which machines join
description:
  - Runs on a server. Each agent gets a bootstrap token of its own, pinned to the cluster's CA. A further server gets
    the server token, since k3s takes no other.
  - The result holds secrets, so give the task C(no_log).
author: The gpufleet authors
attributes:
  check_mode:
    description: Makes no token and revokes none.
    support: full
  diff_mode:
    description: Tokens are secret, so there is no diff.
    support: none
options:
  agents:
    description: Node names.
    type: list
    elements: str
    default: []
  servers:
    description: Node names.
    type: list
    elements: str
    default: []
  state:
    description: V(present) makes new tokens. V(absent) revokes all tokens of O(agents).
    type: str
    choices: [present, absent]
    default: present
  lifetime:
    description: Seconds until a new bootstrap token ends by itself.
    type: int
    default: 900
"""

EXAMPLES = r"""
- name: Make a token for one agent
  gpufleet.core.k3s_join_token:
    agents: [gpu-1]
  register: minted
  no_log: true
"""

RETURN = r"""
tokens:
  description: The tokens, by node name. Empty in check mode.
  type: dict
  returned: when O(state=present)
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.host.k3s import tokens
from ..module_utils.host.system import Host
from ..module_utils.module import report


def run(host: Host, options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    agents = options["agents"]
    if options["state"] == "absent":
        holders = sorted(set(agents) & set(tokens.holders(host)))
        if holders and not check_mode:
            tokens.revoke(host, holders)
        return {"changed": bool(holders)}
    made: dict[str, str] = {}
    if not check_mode:
        made.update(dict.fromkeys(options["servers"], tokens.server_token(host)))
        made.update(tokens.mint(host, agents, options["lifetime"]) if agents else {})
    return {"changed": bool(agents), "tokens": made}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "agents": {"type": "list", "elements": "str", "default": []},
            "servers": {"type": "list", "elements": "str", "default": []},
            "state": {"choices": ["present", "absent"], "default": "present"},
            "lifetime": {"type": "int", "default": 900},
        },
        supports_check_mode=True,
    )
    report(module, lambda host: run(host, module.params, module.check_mode))


if __name__ == "__main__":
    main()
