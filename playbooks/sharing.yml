---
- name: Slice, partition, reserve and pool the cards
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers:gpufleet_nodes' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
    gpu_sharing_server: "{{ cluster_info_server }}"
    gpu_sharing_gpu_node: "{{ 'gpufleet_nodes' in group_names }}"
    gpu_sharing_lenient: false
  pre_tasks:
    - name: Check the inventory, and choose a server
      ansible.builtin.import_tasks: tasks/choose_server.yml
      tags: [always]
  roles:
    - role: gpufleet.core.gpu_sharing
      tags: [gpu_sharing]
