---
- name: Reboot for the IOMMU
  ansible.builtin.reboot:
    msg: Reboot for the IOMMU, by gpufleet
    reboot_timeout: "{{ iommu_check_reboot_timeout }}"

- name: Check the IOMMU after the reboot
  gpufleet.core.iommu:
    addresses: "{{ iommu_check_gpus }}"
    required: "{{ iommu_check_required }}"
  register: iommu_check_result
