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
      gpufleet.core.refuse:
        problems: "{{ __inventory_problems }}"
      run_once: true # noqa: run-once[task]
  roles:
    - role: gpufleet.core.restore

# A play whose hosts are all left out by --limit is passed over in silence.
- name: Check that the servers took part
  hosts: gpufleet_nodes:!gpufleet_servers
  gather_facts: false
  tasks:
    - name: Refuse a restore of nodes alone
      ansible.builtin.fail:
        msg: A restore is of the servers, and this run leaves them out. Nothing was changed.
      run_once: true # noqa: run-once[task]
      when: hostvars[groups['gpufleet_servers'][0]]['__restore_checked'] is undefined

- name: Bring up the hub, the further servers and the nodes
  ansible.builtin.import_playbook: site.yml
