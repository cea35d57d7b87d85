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
    - name: Check the inventory
      gpufleet.core.refuse:
        problems: "{{ __inventory_problems }}"
      run_once: true # noqa: run-once[task]

    - name: Choose a server
      ansible.builtin.import_role: {name: gpufleet.core.cluster_info, public: true, rolespec_validate: false}
      when: k3s_servers | length > 1
  roles:
    - role: gpufleet.core.node_drain
      node_drain_state: paused
