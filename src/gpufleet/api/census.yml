---
# Gives drift.py, as each host's `node`, what that host and the cluster say. One host carries the cluster's answer.
- name: Take a census of the hosts and the nodes
  hosts: gpufleet_servers:gpufleet_nodes
  gather_facts: false
  become: true
  vars:
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
  tasks:
    - name: Ask the host for its node name
      gpufleet.core.node_name_info:
      ignore_unreachable: true
      ignore_errors: true
      register: __census_host

    - name: Ask each server for the nodes
      gpufleet.core.node_status_info:
      delegate_to: "{{ item }}"
      loop: "{{ groups['gpufleet_servers'] | default([]) }}"
      run_once: true # noqa: run-once[task]
      ignore_unreachable: true
      ignore_errors: true
      register: __census_servers

    - name: Report what was found
      gpufleet.core.node_outcome:
        name: found
        result:
          nodes:
            found:
              node:
                joined_as: "{{ __census_host['node_name'] | default(none) }}"
                set_name: "{{ k3s_node_name | default(gpufleet_node_name | default('')) }}"
                server: "{{ 'gpufleet_servers' in group_names }}"
                answers: "{{ __census_servers['results'] | default([]) if inventory_hostname == ansible_play_hosts[0] else [] }}"
