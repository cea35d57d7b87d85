DOCUMENTATION = r"""
module: iommu
short_description: Turn the IOMMU on where the running kernel has none
description:
  - Adds the options that the processor needs, as M(gpufleet.core.kernel_args) does, and says whether a reboot can help.
  - Where the running kernel has IOMMU groups it changes nothing. It returns all that M(gpufleet.core.iommu_info) does.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  addresses:
    description: The PCI addresses of the cards to judge, each in quotes. If empty, all cards.
    type: list
    elements: raw
    default: []
  required:
    description: Whether to fail, not just warn, when a card cannot be passed through and no reboot will follow.
    type: raw
    default: false
  allow_reboot:
    description: Whether the caller will reboot the machine when RV(reboot) asks for it.
    type: raw
    default: false
  controller_boot_id:
    description: The boot id of the machine that runs Ansible, which is never to be rebooted.
    type: str
"""

EXAMPLES = r"""
- name: Have an IOMMU after the next boot
  gpufleet.core.iommu:
"""

RETURN = r"""
changes:
  description: What was done, or in check mode would be.
  type: list
  elements: str
  returned: always
reboot_due:
  description: Whether a reboot may turn the IOMMU on.
  type: bool
  returned: success
reboot:
  description: Whether that reboot is also allowed.
  type: bool
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install

OPTIONS = {
    "addresses": {"type": "list", "elements": "raw", "default": []},
    "required": {"type": "raw", "default": False},
    "allow_reboot": {"type": "raw", "default": False},
    "controller_boot_id": {"type": "str"},
}


def run(module: Module) -> None:
    install(module, "iommu_check")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
