DOCUMENTATION = r"""
module: registration_token
short_description: Make or revoke registration tokens
description:
  - A token registers one machine. The hub keeps only its hash, so each call with O(state=present) makes a new one.
  - The result holds secrets, so give the task C(no_log).
extends_documentation_fragment: [gpufleet.core.cluster]
author: The gpufleet authors
attributes:
  check_mode:
    description: Checks the options, and makes or revokes no token.
    support: full
  diff_mode:
    description: Tokens are secret, so there is no diff.
    support: none
options:
  state:
    description: V(present) makes a token for O(owner), or one for each of O(hosts). V(absent) revokes O(id).
    type: str
    choices: [present, absent]
    default: present
  owner:
    description: The user whose node the machine becomes. By default the first admin.
    type: str
  ttl:
    description: How long the token lasts, such as V(90m) or V(7d). At most 30 days.
    type: str
    default: 24h
  description:
    description: One line, shown in the list of tokens.
    type: str
    default: ""
  id:
    description: Of the token to revoke.
    type: str
  hosts:
    description: Machines of a play. Each gets a token of 30 minutes for its name alone, in place of any unused one.
    type: list
    elements: dict
    suboptions:
      name:
        description: The node's name.
        type: str
        required: true
      owner:
        description: By default the owner that it has, or else the first admin.
        type: str
      lent:
        description: Whether it counts as lent. By default as it does, or else not.
        type: bool
      variables:
        description: To keep with its registration. By default those that it has.
        type: dict
      joined:
        description: Whether the machine is the Node of that name already.
        type: bool
      replace:
        description: With O(hosts[].joined), whether its key may replace the one that is registered.
        type: bool
"""

EXAMPLES = r"""
- name: Make a token for an owner's workstation
  gpufleet.core.registration_token:
    owner: physics
    ttl: 2h
  register: minted
  no_log: true
"""

RETURN = r"""
token:
  description: The token's text.
  type: str
  returned: when one was made without O(hosts)
id:
  description: Its id. The other fields of M(gpufleet.core.registration_token_info) come with it.
  type: str
  returned: when one was made without O(hosts)
tokens:
  description: The tokens' texts, by node name.
  type: dict
  returned: with O(hosts)
errors:
  description: By node name, why a host got no token. The other hosts still get theirs.
  type: dict
  returned: with O(hosts)
"""

from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context

HOST = {
    "name": {"type": "str", "required": True},
    "owner": {"type": "str"},
    "variables": {"type": "dict"},
    **{name: {"type": "bool"} for name in ("lent", "joined", "replace")},
}


def run(ctx: "Context", options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    from ..module_utils.service import tokens

    if options["state"] == "absent":
        standing = tokens.stands(ctx, options["id"])
        if standing and not check_mode:
            tokens.revoke(ctx, options["id"])
        return {"changed": standing}
    if options["hosts"] is not None:
        made, errors = ({}, {}) if check_mode else tokens.create_for_hosts(ctx, options["hosts"])
        return {"changed": bool(options["hosts"] if check_mode else made), "tokens": made, "errors": errors}
    token = tokens.create(ctx, options["owner"] or "", options["ttl"], options["description"], dry_run=check_mode)
    return {"changed": True, **({} if check_mode else token)}


def main() -> None:
    module = Module(
        {
            "state": {"choices": ["present", "absent"], "default": "present"},
            "owner": {"type": "str"},
            "ttl": {"type": "str", "default": "24h"},
            "description": {"type": "str", "default": ""},
            "id": {"type": "str"},
            "hosts": {"type": "list", "elements": "dict", "options": HOST},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "absent", ["id"])],
        mutually_exclusive=[("hosts", "owner"), ("hosts", "id")],
    )
    with_context(module, lambda ctx: run(ctx, module.params, module.check_mode))


if __name__ == "__main__":
    main()
