---
- name: Set up KubeVirt in the cluster
  gpufleet.core.kubevirt:
    allow_upgrade: "{{ kubevirt_allow_upgrade }}"
  module_defaults:
    gpufleet.core.kubevirt: "{{ kubevirt_options }}"
  when: inventory_hostname == kubevirt_server and (not kubevirt_off or kubevirt_state != 'present')
  register: __kubevirt_result

- name: Say whether KubeVirt may run on this node
  gpufleet.core.kubevirt_node:
    enabled: "{{ kubevirt_enabled }}"
    by: "{{ 'operator' if kubevirt_server else 'owner' }}"
  when: inventory_hostname != kubevirt_server and __kubevirt_chosen and not __kubevirt_off_everywhere
