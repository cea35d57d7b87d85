---
- name: Give the kernel the options for an IOMMU
  gpufleet.core.iommu:
    addresses: "{{ iommu_check_gpus }}"
    required: "{{ iommu_check_required }}"
    allow_reboot: "{{ iommu_check_allow_reboot }}"
    controller_boot_id: "{{ lookup('ansible.builtin.file', '/proc/sys/kernel/random/boot_id', errors='ignore') }}"
  register: iommu_check_result

# A task that is skipped would still overwrite the result.
- name: Reboot and check again
  ansible.builtin.include_tasks: reboot.yml
  when: iommu_check_result['reboot'] and not ansible_check_mode
