---
- name: Back the cluster up
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    backup_server: "{{ __k3s_answering | default(groups['gpufleet_servers'][0]) }}"
  pre_tasks:
    - name: Check the inventory
      gpufleet.core.refuse:
        problems: "{{ __inventory_problems }}"
      run_once: true # noqa: run-once[task]

    - name: Choose a server
      ansible.builtin.import_role: {name: gpufleet.core.k3s, tasks_from: choose}
  roles:
    - role: gpufleet.core.backup
