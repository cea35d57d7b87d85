DOCUMENTATION = r"""
module: k3s_kubeconfig_info
short_description: Read a server's kubeconfig, for use from another machine
description:
  - Returns the administrator's kubeconfig with the hub's address in place of the loopback one.
  - The result is a secret, so give the task C(no_log).
extends_documentation_fragment: [gpufleet.core.attributes.info]
"""

EXAMPLES = r"""
- name: Read the kubeconfig
  gpufleet.core.k3s_kubeconfig_info:
  register: kubeconfig
  no_log: true
"""

RETURN = r"""
content:
  description: The file's text.
  type: str
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.components.k3s.cluster import remote_kubeconfig


def main() -> None:
    report(Module({}), lambda host: {"content": remote_kubeconfig(host)})


if __name__ == "__main__":
    main()
