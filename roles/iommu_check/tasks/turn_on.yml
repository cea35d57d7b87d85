---
- name: Give the kernel the options for an IOMMU
  gpufleet.core.iommu:
  module_defaults:
    gpufleet.core.iommu: "{{ __iommu_check_options }}"
  register: iommu_check_result

# A task that is skipped would still overwrite the result.
- name: Reboot and check again
  ansible.builtin.include_tasks: reboot.yml
  when: iommu_check_result['reboot'] and not ansible_check_mode
