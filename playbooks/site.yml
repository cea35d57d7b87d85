---
# One play: Ansible ends a whole run when every host of a play has failed, and one server may be all of a play.
- name: Form the GPU cluster
  # A play for no hosts would succeed, so a faulty inventory gets a host to report the fault on.
  hosts: "{{ 'all:localhost' if __inventory_problems else __hosts }}"
  gather_facts: false
  become: true
  vars:
    # The install playbook sets __joining_only.
    __hosts: "{{ 'gpufleet_nodes:!gpufleet_servers' if __joining_only is defined else 'gpufleet_servers:gpufleet_nodes' }}"
    __inventory_problems: >-
      {{ groups | gpufleet.core.inventory_problems('gpufleet_nodes' if __joining_only is defined else 'gpufleet_servers') }}
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] | default([]) }}"
    preflight_cluster_hosts: "{{ (k3s_servers or ['the hub']) | union(groups['gpufleet_nodes'] | default([])) }}"
    tunnel_endpoint: "{{ inventory_hostname in k3s_servers }}"
    preflight_gpu_node: "{{ 'gpufleet_nodes' in group_names }}"
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml

    - name: Ask the hub
      ansible.builtin.include_role: {name: gpufleet.core.node_registration, tasks_from: preview}
      when: k3s_servers | length == 0 or node_registration_token | length > 0
  roles:
    - role: gpufleet.core.preflight
    - role: gpufleet.core.runtime
    - role: gpufleet.core.nvidia_driver
      when: "'gpufleet_nodes' in group_names"
    - role: gpufleet.core.iommu_check
      when: "'gpufleet_nodes' in group_names"
    - role: gpufleet.core.owner_protection
      when: gpufleet_lent | default(false) | bool
    # This one brings the roles hub and node_registration, between the first server and the other machines.
    - role: gpufleet.core.k3s
    # It costs no call unless the host names a backend or the cluster has the operator.
    - role: gpufleet.core.gpu_operator
      when:
        - "'gpufleet_nodes' in group_names"
        - gpufleet_gpu_backend is defined or gpu_operator_backend != 'guardian' or k3s_cluster['gpu_operator'] | default(false)
    - role: gpufleet.core.gpu_guardian
      when: "'gpufleet_nodes' in group_names and gpu_operator_node['backend'] | default('guardian') == 'guardian'"
    - role: gpufleet.core.vfio_mode
      vars: {vfio_mode_joining: true}
      when: "'gpufleet_nodes' in group_names"
    - role: gpufleet.core.kubevirt
    - role: gpufleet.core.gpu_sharing
      vars:
        gpu_sharing_server: "{{ cluster_info_server }}"
        gpu_sharing_gpu_node: "{{ 'gpufleet_nodes' in group_names }}"
        gpu_sharing_node_name: "{{ node_registration_result['node_name'] | default('') }}"
      when: k3s_servers | length > 0
    # Last: a changed setting restarts it, and the run may have come through it.
    - role: gpufleet.core.tunnel
