DOCUMENTATION = r"""
module: gpu_info
short_description: List a host's NVIDIA cards
description: Returns the report of C(gpufleet node inspect). It reads files only, and needs neither root nor a driver.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  node_name:
    description: The name that the host is meant to have in Kubernetes. If empty, one is derived from its hostname.
    type: raw
"""

EXAMPLES = r"""
- name: Find the cards
  gpufleet.core.gpu_info:
  register: hardware
"""

RETURN = r"""
gpus:
  description: The cards in bus order. Null stands for what the host does not show.
  type: list
  elements: dict
  returned: success
  sample:
    - address: "0000:41:00.0"
      device_id: "2684"
      architecture: Ada
      driver: nvidia
      mode: nvidia
      minor: 0
      numa_node: 0
      iommu_group: 14
      functions: ["0000:41:00.0", "0000:41:00.1"]
      passthrough: {ok: true, reasons: []}
nvswitches:
  description: The address of each NVSwitch.
  type: list
  elements: str
  returned: success
iommu:
  description: C(enabled) says whether the running kernel uses an IOMMU.
  type: dict
  returned: success
driver:
  description: The C(version) and C(flavor) of the loaded module, and the versions of the C(libraries) on disk.
  type: dict
  returned: success
driver_choice:
  description: The last branch (C(max_branch), null for any) and the C(flavor) that support every card.
  type: dict
  returned: success
system:
  description: The distribution's C(id) and C(version), a derivative's C(base), the C(kernel) and the C(architecture).
  type: dict
  returned: success
secure_boot:
  description: Whether Secure Boot is on.
  type: bool
  returned: success
node_name:
  description: The name that the host has, or would get, in Kubernetes.
  type: str
  returned: success
problems:
  description: Each has a C(code), a C(message) and a C(fix).
  type: list
  elements: dict
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.hardware.inspection import inspect


def main() -> None:
    module = Module({"node_name": {"type": "raw"}})
    report(module, lambda host: inspect(host, module.params["node_name"]))


if __name__ == "__main__":
    main()
