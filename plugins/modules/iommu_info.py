DOCUMENTATION = r"""
module: iommu_info
short_description: Say whether each card could go to a virtual machine
description: Judges by the IOMMU groups of the running kernel, and gives the cause and the fix where a card cannot.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  addresses:
    description: The PCI addresses of the cards to judge, each in quotes. If empty, all cards.
    type: list
    elements: raw
    default: []
  required:
    description: Whether to fail unless each of those cards can be passed through.
    type: raw
    default: false
"""

EXAMPLES = r"""
- name: Insist that one card can be passed through
  gpufleet.core.iommu_info:
    addresses: ["0000:41:00.0"]
    required: true
"""

RETURN = r"""
enabled:
  description: Whether the running kernel uses an IOMMU.
  type: bool
  returned: success
gpus:
  description: For each card its C(address), C(iommu_group), C(functions), C(ok), and C(problems) with their fixes.
  type: list
  elements: dict
  returned: success
verdicts:
  description: The same in words, one entry for each card.
  type: list
  elements: str
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.host_module import report
from ..module_utils.host.hardware.passthrough import judge

OPTIONS = {
    "addresses": {"type": "list", "elements": "raw", "default": []},
    "required": {"type": "raw", "default": False},
}


def run(module: Module) -> None:
    report(module, lambda host: judge(host, module.params["addresses"], module.params["required"]))


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
