---
- name: Prepare the GPU nodes
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_nodes' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_nodes') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
    preflight_cluster_hosts: "{{ k3s_servers | union(groups['gpufleet_nodes']) if k3s_servers else [] }}"
    # It starts no k3s.
    preflight_skip: [earlier_cluster, data_missing]
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
      tags: [always]
  roles:
    - {role: gpufleet.core.preflight, tags: [always]}
    - role: gpufleet.core.runtime
    - role: gpufleet.core.nvidia_driver
    - role: gpufleet.core.iommu_check
