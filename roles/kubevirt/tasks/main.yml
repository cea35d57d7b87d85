---
- name: Set up KubeVirt in the cluster
  gpufleet.core.kubevirt:
    state: "{{ kubevirt_state }}"
    version: "{{ kubevirt_version }}"
    mirror: "{{ kubevirt_mirror }}"
    sha256: "{{ kubevirt_sha256 }}"
    registry: "{{ kubevirt_registry }}"
    spec: "{{ kubevirt_spec }}"
    timeout: "{{ kubevirt_timeout }}"
    allow_upgrade: "{{ kubevirt_allow_upgrade }}"
  when: inventory_hostname == kubevirt_server and (not __kubevirt_off or kubevirt_state != 'present')
  register: __kubevirt_result

- name: Say whether KubeVirt may run on this node
  gpufleet.core.kubevirt_node:
    enabled: "{{ kubevirt_enabled }}"
    by: "{{ 'operator' if kubevirt_server else 'owner' }}"
  when: inventory_hostname != kubevirt_server and __kubevirt_chosen and not __kubevirt_off_everywhere
