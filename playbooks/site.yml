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
    __gpu_node: "{{ 'gpufleet_nodes' in group_names }}"
    __lent: "{{ gpufleet_lent | default(false) | bool }}"
    __guarded: "{{ __gpu_node and gpu_operator_backend | string | trim | lower != 'operator' }}"
    __operator_in_use: "{{ gpu_operator_backend != 'guardian' or k3s_cluster['gpu_operator'] | default(false) }}"
    __machine_roles: [runtime, nvidia_driver, iommu_check, owner_protection]
    __cluster_roles: [k3s, hub, node_registration]
    __worth_a_survey: "{{ not (ansible_check_mode or __all_bare) }}"
    preflight_gpu_node: "{{ __gpu_node }}"
    vfio_mode_joining: true
    gpu_sharing_server: "{{ cluster_info_server }}"
    gpu_sharing_gpu_node: "{{ __gpu_node }}"
    gpu_sharing_node_name: "{{ (node_registration_result | default({})).get('node_name', '') }}"
  tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
      tags: [always]

    - name: Ask the hub
      ansible.builtin.include_role: {name: gpufleet.core.node_registration, tasks_from: preview, apply: {tags: [always]}}
      when: k3s_servers | length == 0 or node_registration_token | length > 0
      tags: [always]

    - name: Read the roles' settings
      ansible.builtin.import_tasks: tasks/settings.yml

    - name: Find the roles that have work
      ansible.builtin.import_tasks: tasks/survey.yml
      vars: {__passed: []}
      tags: [always]

    - name: Check that nothing is in the way
      ansible.builtin.include_role: {name: gpufleet.core.preflight, apply: {tags: [always]}}
      when: "'preflight' in __work[inventory_hostname]"
      tags: [always, preflight]

    - name: Install gpufleet's own code
      ansible.builtin.include_role: {name: gpufleet.core.runtime, public: true}
      when: "'runtime' in __work[inventory_hostname]"
      tags: [runtime]

    - name: Install the driver
      ansible.builtin.include_role: {name: gpufleet.core.nvidia_driver, public: true}
      when: __gpu_node and 'nvidia_driver' in __work[inventory_hostname]
      tags: [nvidia_driver]

    - name: Check the IOMMU
      ansible.builtin.include_role: {name: gpufleet.core.iommu_check, public: true}
      when: __gpu_node and 'iommu_check' in __work[inventory_hostname]
      tags: [iommu_check]

    - name: Protect the owner
      ansible.builtin.include_role: {name: gpufleet.core.owner_protection, public: true}
      when: __lent and 'owner_protection' in __work[inventory_hostname]
      tags: [owner_protection]

    # The roles that build on one with work were only presumed to have some.
    - name: See what the machines' changes have left to do
      ansible.builtin.include_tasks: {file: tasks/survey.yml, apply: {tags: [always]}}
      vars:
        __passed: "{{ ['preflight'] + __machine_roles }}"
      when: __worth_a_survey and __busy | intersect(__machine_roles) | length > 0
      tags: [always]

    # It brings the roles hub and node_registration, between the first server and the other machines.
    - name: Join the cluster
      ansible.builtin.include_role: {name: gpufleet.core.k3s, public: true}
      when: __work[inventory_hostname] | intersect(__cluster_roles) | length > 0
      tags: [always] # Its tasks have their own, so that one of the three can be skipped.

    - name: Show those three to --list-tags
      ansible.builtin.meta: noop
      tags: [k3s, hub, node_registration]

    - name: See what joining has left to do
      ansible.builtin.include_tasks: {file: tasks/survey.yml, apply: {tags: [always]}}
      vars:
        __passed: "{{ ['preflight'] + __machine_roles + __cluster_roles }}"
      when: __worth_a_survey and __busy | intersect(__cluster_roles) | length > 0
      tags: [always]

    - name: Choose the device plugin
      ansible.builtin.include_role: {name: gpufleet.core.gpu_operator, public: true}
      when: __gpu_node and (gpufleet_gpu_backend is defined or __operator_in_use) and 'gpu_operator' in __work[inventory_hostname]
      tags: [gpu_operator]

    - name: Offer the cards
      ansible.builtin.include_role: {name: gpufleet.core.gpu_guardian, public: true}
      when: __guarded and 'gpu_guardian' in __work[inventory_hostname]
      tags: [gpu_guardian]

    - name: Put each card in its mode
      ansible.builtin.include_role: {name: gpufleet.core.vfio_mode, public: true}
      when: __gpu_node and 'vfio_mode' in __work[inventory_hostname]
      tags: [vfio_mode]

    - name: Set up KubeVirt
      ansible.builtin.include_role: {name: gpufleet.core.kubevirt, public: true}
      vars: {kubevirt_wait: false}
      when: "'kubevirt' in __work[inventory_hostname]"
      tags: [kubevirt]

    - name: Share the cards
      ansible.builtin.include_role: {name: gpufleet.core.gpu_sharing, public: true, apply: {tags: [gpu_sharing]}}
      when: k3s_servers | length > 0 and 'gpu_sharing' in __work[inventory_hostname]
      tags: [gpu_sharing]

    # After all other work: a changed setting restarts it, and the run may have come through it.
    - name: Open the tunnel
      ansible.builtin.include_role: {name: gpufleet.core.tunnel, public: true}
      when: "'tunnel' in __work[inventory_hostname]"
      tags: [tunnel]

    - name: Wait for KubeVirt
      ansible.builtin.include_role: {name: gpufleet.core.kubevirt, tasks_from: wait}
      when: inventory_hostname == kubevirt_server and 'kubevirt' in __work[inventory_hostname]
      tags: [kubevirt]
