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
    description: Makes and revokes no token. RV(errors) also has the hosts that could not register with theirs.
    support: full
  diff_mode:
    description: Lists the tokens that are made or revoked, without their texts.
    support: full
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
      add_owner:
        description: Whether O(hosts[].owner) is added, with no key, if there is no such user.
        type: bool
      registered:
        description: For check mode, whether the machine has the key that is registered under that name.
        type: bool
  admin:
    description: For check mode with O(hosts), an admin whom an earlier task would add, with the hub if there is none.
    type: str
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

import os
from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.host.engine.k3s_layout import ADMIN_KUBECONFIG
from ..module_utils.kube.diffs import of_steps
from ..module_utils.nodes.access.credentials import no_such_user

if TYPE_CHECKING:
    from ..module_utils.service.core import Context

HOST = {
    "name": {"type": "str", "required": True},
    "owner": {"type": "str"},
    "variables": {"type": "dict"},
    **{name: {"type": "bool"} for name in ("lent", "joined", "replace", "registered", "add_owner")},
}


def run(ctx: "Context", options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    from ..module_utils.service import tokens
    from ..module_utils.service.people import users

    ctx = ctx.rehearsing(check_mode)
    if options["state"] == "absent":
        if not tokens.stands(ctx, options["id"]):
            return {"changed": False}
        return _changed([f"revoke the registration token {tokens.revoke(ctx, options['id'])['id']}"])
    if check_mode and options["admin"] and not users.expect_admin(ctx, options["admin"]):
        return _without_a_hub(options)
    if (hosts := options["hosts"]) is not None:
        for owner in sorted({host["owner"] for host in hosts if host["owner"] and host.get("add_owner")}):
            users.expect_owner(ctx, owner)
        revoked = tokens.superseded(ctx, [host["name"] for host in hosts])
        made, errors = ({}, tokens.try_for_hosts(ctx, hosts)) if check_mode else tokens.create_for_hosts(ctx, hosts)
        return {**_for_hosts(hosts, errors, revoked), "tokens": made}
    token = tokens.create(ctx, options["owner"] or "", options["ttl"], options["description"])
    made_one = f"make a registration token of {token['owner']}, for {options['ttl']}"
    return {**_changed([made_one]), **({} if check_mode else token)}


def _without_a_hub(options: dict[str, Any]) -> dict[str, Any]:
    """A new hub has one user."""
    needing = (host for host in options["hosts"] if not host.get("add_owner"))
    owners = {host["name"]: (host["owner"] or "").strip().lower() for host in needing}
    known = ("", options["admin"].strip().lower())
    errors = {name: str(no_such_user(owner)) for name, owner in owners.items() if owner not in known}
    return _for_hosts(options["hosts"], errors, [])


def _for_hosts(hosts: list[dict[str, Any]], errors: dict[str, str], revoked: list[str]) -> dict[str, Any]:
    steps = [f"revoke the registration token {token_id}" for token_id in revoked]
    steps += [f"make a registration token for {host['name']}" for host in hosts if host["name"] not in errors]
    return {**_changed(steps), "tokens": {}, "errors": errors}


def _changed(steps: list[str]) -> dict[str, Any]:
    return {"changed": bool(steps), "diff": of_steps(steps)}


def main() -> None:
    module = Module(
        {
            "state": {"choices": ["present", "absent"], "default": "present"},
            "owner": {"type": "str"},
            "ttl": {"type": "str", "default": "24h"},
            "description": {"type": "str", "default": ""},
            "id": {"type": "str"},
            "hosts": {"type": "list", "elements": "dict", "options": HOST},
            "admin": {"type": "str"},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "absent", ["id"])],
        mutually_exclusive=[("hosts", "owner"), ("hosts", "id")],
        required_by={"admin": "hosts"},
    )
    given = module.params
    if module.check_mode and given["admin"] and not given["kubeconfig"] and not os.path.lexists(ADMIN_KUBECONFIG):
        module.exit_json(**_without_a_hub(given))
    with_context(module, lambda ctx: run(ctx, given, module.check_mode))


if __name__ == "__main__":
    main()
