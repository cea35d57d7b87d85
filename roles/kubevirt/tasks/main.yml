---
- name: Have KubeVirt
  tags: [kubevirt]
  block:
    - name: Set up KubeVirt in the cluster
      gpufleet.core.kubevirt:
        allow_upgrade: "{{ kubevirt_allow_upgrade }}"
        wait: "{{ 'auto' if kubevirt_wait | bool or ansible_check_mode else 'none' }}"
      module_defaults:
        gpufleet.core.kubevirt: "{{ kubevirt_options }}"
      when: __kubevirt_in_cluster
      register: __kubevirt_result

    - name: Say whether KubeVirt may run on this node
      gpufleet.core.kubevirt_node:
      module_defaults:
        gpufleet.core.kubevirt_node: "{{ __kubevirt_node_options }}"
      when: __kubevirt_on_node
