---
- name: Plan the upgrade
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers:gpufleet_nodes' }}"
  gather_facts: false
  become: true
  tags: [upgrade]
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - role: gpufleet.core.upgrade
  tasks:
    - name: Take the snapshot
      ansible.builtin.import_role: {name: gpufleet.core.upgrade, tasks_from: snapshot}

- name: Roll it out
  ansible.builtin.import_playbook: plays/rollout.yml
  tags: [upgrade]
