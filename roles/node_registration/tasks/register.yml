---
- name: Register with the hub
  gpufleet.core.node_registration:
    token: "{{ node_registration_token }}"
    owner: "{{ node_registration_owner if __node_registration_minting else '' }}"
    lent: "{{ node_registration_lent if __node_registration_minting else '' }}"
    variables: "{{ node_registration_variables if __node_registration_minting else '' }}"
  module_defaults:
    gpufleet.core.node_registration: "{{ __node_registration_options }}"
  register: node_registration_result

- name: Register the new machines
  ansible.builtin.include_tasks: mint.yml
  when: node_registration_result['needs_token'] and not ansible_check_mode
