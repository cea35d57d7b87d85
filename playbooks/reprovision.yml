---
- name: Re-provision the GPU nodes
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_nodes' }}"
  gather_facts: false
  become: true
  # The first failure ends the run, so a fault takes one node out of the fleet and no more.
  serial: 1
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
    reprovision_server: "{{ cluster_info_server }}"
  pre_tasks:
    - name: Check the inventory, and choose a server
      ansible.builtin.import_tasks: tasks/choose_server.yml
  roles:
    - role: gpufleet.core.reprovision
