---
- name: Check the IOMMU
  gpufleet.core.iommu_info:
    addresses: "{{ iommu_check_gpus }}"
    required: "{{ iommu_check_required }}"
  register: iommu_check_result

- name: Say which cards can go to a virtual machine
  ansible.builtin.debug:
    msg: "{{ iommu_check_result['verdicts'] }}"
