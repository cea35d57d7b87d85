---
- name: Ask the host for its node name
  gpufleet.core.node_name_info:
  ignore_unreachable: true
  register: __node_drain_asked

- name: Name a host that is down after the inventory
  ansible.builtin.set_fact:
    __node_drain_name: >-
      {{ __node_drain_asked['node_name'] | default(gpufleet_node_name | default(inventory_hostname, true)) | trim | lower }}
