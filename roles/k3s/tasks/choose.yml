---
# For playbooks that need any one server. With one server there is no choice, and no call.
- name: Find a server that answers
  ansible.builtin.import_tasks: ask.yml
  vars:
    k3s_servers: "{{ groups['gpufleet_servers'] if groups['gpufleet_servers'] | default([]) | length > 1 else [] }}"
