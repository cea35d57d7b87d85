---
- name: Check the token with the hub
  gpufleet.core.node_registration_info:
    token: "{{ node_registration_token }}"
    node_name: "{{ k3s_node_name }}"
    allow_rejoin: "{{ k3s_allow_rejoin }}"
  register: __node_registration_preview

- name: Take the hub's settings
  ansible.builtin.set_fact:
    "{{ item }}": "{{ __node_registration_preview['variables'][item] }}" # noqa: var-naming[no-jinja]
  loop: "{{ __node_registration_preview['variables'] | list }}"
  when: item not in hostvars[inventory_hostname] and 'gpufleet_' ~ item not in hostvars[inventory_hostname]
