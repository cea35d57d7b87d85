---
- name: Judge the IOMMU
  tags: [iommu_check]
  block:
    - name: Check the IOMMU
      gpufleet.core.iommu_info:
      module_defaults:
        gpufleet.core.iommu_info: "{{ __iommu_check_info_options }}"
      when: not iommu_check_allow_kernel_args | bool
      register: iommu_check_result

    - name: Have the IOMMU on
      ansible.builtin.include_tasks: turn_on.yml
      when: iommu_check_allow_kernel_args | bool

    - name: Say which cards can go to a virtual machine
      ansible.builtin.debug:
        msg: "{{ iommu_check_result['verdicts'] }}"
