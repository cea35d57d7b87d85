---
- name: Give cards to virtual machines or to containers
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_nodes' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_nodes') }}"
    vfio_mode_asked_for: true
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - role: gpufleet.core.vfio_mode
