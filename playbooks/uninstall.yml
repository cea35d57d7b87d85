---
- name: Uninstall the GPU nodes
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_nodes:!gpufleet_servers' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ [] if groups['gpufleet_servers'] | default([]) else groups | gpufleet.core.inventory_problems('gpufleet_nodes') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - role: gpufleet.core.uninstall

- name: Uninstall the servers
  hosts: gpufleet_servers
  gather_facts: false
  become: true
  vars:
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    __results: "{{ groups['gpufleet_nodes'] | default([]) | map('extract', hostvars) | selectattr('uninstall_result', 'defined') }}"
    uninstall_leaving: >-
      {{ __results | map(attribute='uninstall_result.node_name', default='') | list if ansible_check_mode else [] }}
  roles:
    # A run for the whole inventory means the GPU nodes. A server that is meant is refused without consent.
    - role: gpufleet.core.uninstall
      when: uninstall_delete_cluster | default(false) | bool or ansible_limit is defined or 'gpufleet_nodes' in group_names
  tasks:
    - name: Read the hub role's settings
      ansible.builtin.import_role: {name: gpufleet.core.hub, tasks_from: settings, public: true}

    # Or `site` would take the bare server for one that has lost its cluster.
    - name: Retire the admin's key of the deleted cluster
      ansible.builtin.command:
        argv: [mv, "{{ key }}", "{{ key }}.deleted-{{ now(fmt='%s') }}~"]
        removes: "{{ key }}"
      delegate_to: localhost
      become: false
      vars:
        ansible_become: false
        key: "{{ hub_admin_key_dest | trim | expanduser | realpath }}"
      when: uninstall_result['changed'] | default(false) # noqa: no-handler
