---
- name: Register with the hub
  gpufleet.core.node_registration:
  module_defaults:
    gpufleet.core.node_registration: "{{ __node_registration_options }}"
  register: node_registration_result

- name: Register the new machines
  ansible.builtin.include_tasks: "{{ 'try.yml' if ansible_check_mode else 'mint.yml' }}"
  when: node_registration_result['needs_token']
