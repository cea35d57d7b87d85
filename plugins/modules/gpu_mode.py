DOCUMENTATION = r"""
module: gpu_mode
short_description: Give cards to virtual machines or to containers
description:
  - Binds every function of each card to vfio-pci, or gives it back to the NVIDIA driver, now and at each boot.
  - It refuses before any write if a card has no IOMMU group of its own, drives the display, or is in use. It never
    ends a process of the machine's owner.
  - It keeps new work off the node meanwhile, and restarts the guardian and NVIDIA's daemons. Jobs on other cards go on.
  - A failure is rolled back, and a switch that was killed is finished by the next run.
  - On a node it also writes the annotation C(gpufleet.io/passthrough). While a card is in vfio mode or on demand,
    C(gpufleet-vm-cards.service) runs there.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  mode:
    description: V(nvidia), V(vfio), V(auto) to let the cluster switch the cards on demand, or V(keep) for what each
      card was last given. On a lent machine only its owner can choose V(auto), with C(gpufleet node gpu-mode auto).
    type: raw
    default: keep
  gpus:
    description: Cards by PCI address in quotes, by UUID, or by index in bus order. If empty, every NVIDIA card.
    type: raw
    default: []
  allow_display:
    description: Consent to taking the card that drives the display.
    type: raw
    default: false
  allow_other_devices:
    description: Accept the address of a device that is no NVIDIA card.
    type: raw
    default: false
  wait:
    description: Wait for the cluster's work on these cards to end.
    type: raw
    default: false
  evict:
    description: Evict the pods on these cards, honouring disruption budgets, and shut down the VMs.
    type: raw
    default: false
  timeout:
    description: How many seconds that work has. V(0) means 300 with O(evict), and 3600 with O(wait).
    type: raw
    default: 0
  override_owner:
    description: Also switch the cards whose mode was chosen on the machine, with C(gpufleet node gpu-mode).
    type: raw
    default: false
  joining:
    description: For check mode. Earlier tasks would have made this machine a node, so plan for one.
    type: raw
    default: false
"""

EXAMPLES = r"""
- name: Give the second card to virtual machines once its job has ended
  gpufleet.core.gpu_mode:
    mode: vfio
    gpus: ["0000:61:00.0"]
    wait: true
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: always
cards:
  description: Each card after the run, as C(gpufleet node gpu-mode status -o json) shows it.
  type: list
  elements: dict
  returned: success
iommu:
  description: Whether an IOMMU is active. Null if nothing shows it.
  type: bool
  returned: success
kvm:
  description: Whether the machine has C(/dev/kvm).
  type: bool
  returned: success
unfinished:
  description: In check mode, the interrupted switch that a real run would finish. Otherwise null.
  type: str
  returned: success
problems:
  description: Each reason for a refusal, with C(code), C(message) and C(fix).
  type: list
  elements: dict
  returned: when it refused
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install
from ..module_utils.host.components.vfio.options import KEEP, SWITCHES

OPTIONS = {
    "mode": {"type": "raw", "default": KEEP},
    "gpus": {"type": "raw", "default": []},
    "timeout": {"type": "raw", "default": 0},
    **{name: {"type": "raw", "default": False} for name in SWITCHES},
}


def run(module: Module) -> None:
    install(module, "vfio_mode")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()
