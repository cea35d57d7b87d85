DOCUMENTATION = r"""
module: registration_token_info
short_description: List registration tokens
description: Their texts are not among what is stored, and so not in the list.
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
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def read(ctx: "Context", owner: str) -> dict[str, Any]:
    from ..module_utils.service import tokens

    return {"tokens": tokens.listing(ctx, owner)}


def main() -> None:
    module = Module({"owner": {"type": "str"}, **KUBECONFIG_OPTION})
    with_context(module, lambda ctx: read(ctx, (module.params["owner"] or "").strip().lower()))


if __name__ == "__main__":
    main()
