---
argument_specs:
  main:
    short_description: Say whether each card could go to a virtual machine
    description:
      - Gives a verdict for each card from the IOMMU groups of the running kernel, with the cause and the fix, and
        registers them as C(iommu_check_result). A machine without an IOMMU still serves containers, so by default no
        verdict fails it.
      - It changes nothing and interrupts nothing, so there is nothing to undo.
    author: The gpufleet authors
    options:
      iommu_check_gpus:
        type: list
        elements: raw
        default: []
        description: The PCI addresses of the cards to judge, each in quotes. If empty, all cards.
      iommu_check_required:
        type: bool
        default: false
        description: Whether to fail unless each of those cards can be passed through.
    examples: |
      - name: Insist that every card can be passed through
        hosts: gpu_nodes
        roles:
          - role: gpufleet.core.iommu_check
            iommu_check_required: true
