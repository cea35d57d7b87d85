DOCUMENTATION = r"""
module: k3s_cluster_info
short_description: Describe the cluster of a k3s server
description: Runs on a server. It does not fail when the cluster is down, since machines that have joined can go on.
extends_documentation_fragment: [gpufleet.core.attributes.info]
"""

EXAMPLES = r"""
- name: Ask the server about its cluster
  gpufleet.core.k3s_cluster_info:
  delegate_to: hub
  register: found
"""

RETURN = r"""
cluster:
  description:
    - The C(url) to join, the k3s C(version), the C(ca_hash), the names of the C(nodes), and the C(hub) with its
      C(addresses) and C(pin), which is empty until there is one. None of it is secret.
    - If the cluster cannot be read, only an C(error).
  type: dict
  returned: success
"""

from typing import Any

from ..module_utils.base.errors import FleetError
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.components.k3s.cluster import describe_cluster
from ..module_utils.host.engine.system import Host

OPTIONS: dict[str, Any] = {}


def read(host: Host) -> dict[str, Any]:
    try:
        return {"cluster": describe_cluster(host)}
    except FleetError as error:
        return {"cluster": {"error": str(error).rstrip(".")}}


def run(module: Module) -> None:
    report(module, read)


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
