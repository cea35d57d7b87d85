---
- name: Fetch the cluster's kubeconfig
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers[0]' }}"
  gather_facts: false
  become: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
  tasks:
    - name: Check the inventory, and choose a server
      ansible.builtin.import_tasks: tasks/choose_server.yml

    - name: Fetch the kubeconfig
      ansible.builtin.import_role:
        name: gpufleet.core.k3s
        tasks_from: kubeconfig
