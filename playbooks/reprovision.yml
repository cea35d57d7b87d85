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
    - name: Check the inventory
      gpufleet.core.refuse:
        problems: "{{ __inventory_problems }}"

    - name: Choose a server
      ansible.builtin.import_role: {name: gpufleet.core.cluster_info, public: true, rolespec_validate: false}
      when: k3s_servers | length > 1
  roles:
    - role: gpufleet.core.reprovision
