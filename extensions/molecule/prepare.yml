---
- name: Give the hosts what the scenario's role needs
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Apply the roles that the inventory lists
      ansible.builtin.include_role:
        name: gpufleet.core.{{ needed }}
      loop: "{{ prepared_by | default([]) }}"
      loop_control:
        loop_var: needed
