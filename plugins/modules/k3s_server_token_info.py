DOCUMENTATION = r"""
module: k3s_server_token_info
short_description: Read the token with which further servers join
description:
  - Runs on a server. k3s takes no other token from a server, and this one is worth as much as the cluster.
  - The result holds a secret, so give the task C(no_log).
extends_documentation_fragment: [gpufleet.core.attributes.info]
"""

EXAMPLES = r"""
- name: Read the server token
  gpufleet.core.k3s_server_token_info:
  register: found
  no_log: true
"""

RETURN = r"""
token:
  description: The server token.
  type: str
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.components.k3s.tokens import server_token


def main() -> None:
    report(Module({}), lambda host: {"token": server_token(host)})


if __name__ == "__main__":
    main()
