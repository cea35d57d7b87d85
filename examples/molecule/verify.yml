---
- name: Verify the cluster
  hosts: gpufleet_servers:gpufleet_nodes
  gather_facts: false
  become: true
  vars:
    node: "{{ cluster['nodes'][machine['node_name']]['node'] }}"
  tasks:
    - name: Ask the machine for its name in Kubernetes
      gpufleet.core.node_name_info:
      register: machine

    - name: Ask a server about the machine
      gpufleet.core.node_status_info:
        names: ["{{ machine['node_name'] }}"]
      delegate_to: "{{ groups['gpufleet_servers'] | first }}"
      register: cluster

    - name: Check that it takes work
      ansible.builtin.assert:
        that: node['status'] == 'online'
        fail_msg: "It is {{ node['status'] }}: {{ node['reason'] }}."

    # Add what your own settings promise, such as a number of slices.
    - name: Check that it offers its cards
      ansible.builtin.assert:
        that: node['cards']['allocatable'] > 0 or node['cards']['vfio'] | length > 0
        fail_msg: "It offers none of its {{ node['cards']['count'] }} cards."
      when: "'gpufleet_nodes' in group_names"
