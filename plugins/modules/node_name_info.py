DOCUMENTATION = r"""
module: node_name_info
short_description: Read the name under which a host joined its cluster
description:
  - It may differ from the host's name in the inventory, and from its hostname.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options: {}
"""

EXAMPLES = r"""
- name: Ask the host for its node name
  gpufleet.core.node_name_info:
  register: joined
"""

RETURN = r"""
node_name:
  description: Empty if the host has not joined.
  type: str
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.engine.names import joined_name


def main() -> None:
    report(Module({}), lambda host: {"node_name": joined_name(host)})


if __name__ == "__main__":
    main()
