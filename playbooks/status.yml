---
- name: Show the status of the servers and GPU nodes
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers:gpufleet_nodes' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
    node_drain_server: "{{ cluster_info_server }}"
  pre_tasks:
    - name: Check the inventory, and choose a server
      ansible.builtin.import_tasks: tasks/choose_server.yml
  tasks:
    - name: Show each host's status
      ansible.builtin.import_role:
        name: gpufleet.core.node_drain
        tasks_from: status
