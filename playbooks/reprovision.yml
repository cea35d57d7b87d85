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
    reprovision_server: "{{ __k3s_answering | default(groups['gpufleet_servers'][0]) }}"
  pre_tasks:
    - name: Check the inventory
      gpufleet.core.refuse:
        problems: "{{ __inventory_problems }}"

    - name: Choose a server
      ansible.builtin.import_role: {name: gpufleet.core.k3s, tasks_from: choose}
  roles:
    - role: gpufleet.core.reprovision
