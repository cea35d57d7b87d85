---
argument_specs:
  main:
    short_description: Say whether each card could go to a virtual machine
    description:
      - Gives a verdict for each card from the IOMMU groups of the running kernel, with the cause and the fix, and
        registers them as C(iommu_check_result). A machine without an IOMMU still serves containers, so by default no
        verdict fails it.
      - Without consent it changes nothing. With it, a machine that has no IOMMU gets the kernel options for one, and a
        reboot if that is allowed too. Uninstall takes the options out, and so does the module C(kernel_args).
      - C(tasks_from=settings) runs nothing, and gives its defaults and C(iommu_check_survey), for M(gpufleet.core.survey).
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
      iommu_check_allow_kernel_args:
        type: bool
        default: "{{ gpufleet_allow_kernel_args | default(false) }}"
        description: Consent to adding options to the kernel's command line, where the running kernel has no IOMMU.
      iommu_check_allow_reboot:
        type: bool
        default: "{{ gpufleet_allow_reboot | default(false) }}"
        description: Consent to one reboot after that. Whatever runs on the machine is not drained first.
      iommu_check_reboot_timeout:
        type: int
        default: 900
        description: How many seconds the machine may take to come back.
    examples: |
      - name: Insist that every card can be passed through
        hosts: gpu_nodes
        roles:
          - role: gpufleet.core.iommu_check
            iommu_check_required: true
