DOCUMENTATION = r"""
module: registration_token_info
short_description: List registration tokens
description: Their texts are not among what is stored, and so not in the list.
author: The gpufleet authors
extends_documentation_fragment: [gpufleet.core.attributes.info, gpufleet.core.cluster]
options:
  owner:
    description: List only this user's.
    type: str
"""

EXAMPLES = r"""
- name: List the tokens
  gpufleet.core.registration_token_info:
  register: found
"""

RETURN = r"""
tokens:
  description: Oldest first. Each has an C(id), C(owner), C(description), C(created), C(created_by), C(expires), a
    C(state) of V(active), V(used), V(expired) or V(revoked), and the C(node) that used it.
  type: list
  elements: dict
  returned: success
"""

from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_store

if TYPE_CHECKING:
    from ..module_utils.cluster.store import Caller, Store


def read(store: "Store", caller: "Caller", owner: str) -> dict[str, Any]:
    from ..module_utils.cluster.records import User
    from ..module_utils.cluster.registration import tokens

    user = store.get(User, owner)
    # A name that nobody has now still finds the tokens of those who had it.
    named = [token for token in tokens.listing(store, caller) if owner in ("", token.owner)]
    return {"tokens": [token.public() for token in named if not user or token.belongs_to(user)]}


def main() -> None:
    module = Module(argument_spec={"owner": {"type": "str"}, **KUBECONFIG_OPTION}, supports_check_mode=True)
    with_store(module, lambda store, caller: read(store, caller, (module.params["owner"] or "").strip().lower()))


if __name__ == "__main__":
    main()
