---
- name: Wait until KubeVirt is deployed
  gpufleet.core.kubevirt:
    allow_upgrade: "{{ kubevirt_allow_upgrade }}"
    wait: "{{ 'all' if __kubevirt_result is changed else 'auto' }}"
  module_defaults:
    gpufleet.core.kubevirt: "{{ kubevirt_options }}"
  when: __kubevirt_in_cluster and not ansible_check_mode
  tags: [kubevirt]
