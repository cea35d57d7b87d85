---
- name: Show the status of the servers and GPU nodes
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers:gpufleet_nodes' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    node_drain_server: "{{ groups['gpufleet_servers'][0] }}"
  pre_tasks:
    - name: Check the inventory
      gpufleet.core.refuse:
        problems: "{{ __inventory_problems }}"
      run_once: true # noqa: run-once[task]
  tasks:
    - name: Show each host's status
      ansible.builtin.import_role:
        name: gpufleet.core.node_drain
        tasks_from: status
