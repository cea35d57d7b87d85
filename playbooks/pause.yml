---
- name: Keep new work off the GPU nodes
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_nodes' }}"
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
  roles:
    - role: gpufleet.core.node_drain
      node_drain_state: paused
