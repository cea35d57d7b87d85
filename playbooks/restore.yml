---
- name: Restore the cluster from a backup
  hosts: "{{ 'all:localhost' if __inventory_problems else 'gpufleet_servers' }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  vars:
    __inventory_problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
    preflight_cluster_hosts: "{{ k3s_servers | union(groups['gpufleet_nodes'] | default([])) }}"
    preflight_gpu_node: "{{ 'gpufleet_nodes' in group_names }}"
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - role: gpufleet.core.restore

# Ansible goes on to the next play if --limit has left the servers out, or if one of them did not answer.
- name: Check that the servers were restored
  hosts: gpufleet_servers:gpufleet_nodes
  gather_facts: false
  tasks:
    - name: Go no further without the servers
      ansible.builtin.fail:
        msg: The servers were not restored, since this run leaves them out or has lost one. The nodes were not touched.
      run_once: true # noqa: run-once[task]
      when: hostvars[groups['gpufleet_servers'][0]]['k3s_restored'] is undefined

- name: Bring up the hub, the further servers and the nodes
  ansible.builtin.import_playbook: site.yml
