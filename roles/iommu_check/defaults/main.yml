---
iommu_check_gpus: []
iommu_check_required: false
iommu_check_allow_kernel_args: "{{ gpufleet_allow_kernel_args | default(false) }}"
iommu_check_allow_reboot: "{{ gpufleet_allow_reboot | default(false) }}"
iommu_check_reboot_timeout: 900
