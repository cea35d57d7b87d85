---
__iommu_check_info_options:
  addresses: "{{ iommu_check_gpus }}"
  required: "{{ iommu_check_required }}"

__iommu_check_options:
  addresses: "{{ iommu_check_gpus }}"
  required: "{{ iommu_check_required }}"
  allow_reboot: "{{ iommu_check_allow_reboot }}"
  controller_boot_id: "{{ lookup('ansible.builtin.file', '/proc/sys/kernel/random/boot_id', errors='ignore') }}"

iommu_check_survey:
  iommu_info: "{{ none if iommu_check_allow_kernel_args | bool else __iommu_check_info_options }}"
  iommu: "{{ __iommu_check_options if iommu_check_allow_kernel_args | bool else none }}"
