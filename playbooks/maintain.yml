---
- name: Plan the maintenance
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers:gpufleet_nodes' }}"
  gather_facts: false
  become: true
  tags: [maintain]
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  tasks:
    - name: Make the plan
      ansible.builtin.import_role: {name: gpufleet.core.upgrade, tasks_from: maintain}

- name: Roll it out
  ansible.builtin.import_playbook: plays/rollout.yml
  tags: [maintain]
