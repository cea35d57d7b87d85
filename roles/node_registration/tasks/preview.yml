---
- name: Check the token with the hub
  gpufleet.core.node_registration_info:
    token: "{{ node_registration_token }}"
    node_name: "{{ __node_registration_name }}"
    allow_rejoin: "{{ node_registration_allow_rejoin }}"
  register: node_registration_preview

- name: Take the hub's settings
  ansible.builtin.set_fact:
    "{{ item }}": "{{ node_registration_preview['variables'][item] }}" # noqa: var-naming[no-jinja]
  loop: "{{ node_registration_preview['variables'] | list }}"
  when: item not in hostvars[inventory_hostname] and 'gpufleet_' ~ item not in hostvars[inventory_hostname]
