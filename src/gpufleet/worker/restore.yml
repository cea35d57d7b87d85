---
# The node is the only host, and nothing that it answers is taken as a variable or handed to another machine.
- name: Bring the node back to its recorded settings
  hosts: all
  gather_facts: false
  module_defaults:
    gpufleet.core.restore:
      node_name: "{{ request['node_name'] }}"
      cluster: "{{ request['cluster'] }}"
      ready: "{{ request['ready'] }}"
      variables: "{{ request['variables'] }}"
      allow_reboot: "{{ request['allow_reboot'] }}"
      controller_boot_id: "{{ request['controller_boot_id'] }}"
  tasks:
    - name: Read the machine's record
      gpufleet.core.restore:
        part: check

    - name: Stop before any change
      ansible.builtin.meta: end_play
      when: only_look

    - name: Install gpufleet's own code
      gpufleet.core.restore:
        part: runtime
        bundle: "{{ lookup('gpufleet.core.bundle') }}"

    - name: Give every card a working driver
      gpufleet.core.restore:
        part: nvidia_driver
      register: driver

    - name: See whether the driver needs a reboot
      ansible.builtin.include_tasks: reboot.yml
      when: request['allow_reboot'] and driver['reboot_required'] is true

    - name: Protect the owner, if the machine is lent
      gpufleet.core.restore:
        part: owner_protection

    - name: Set up k3s
      gpufleet.core.restore:
        part: k3s

    - name: Offer the GPUs to the cluster
      gpufleet.core.restore:
        part: gpu_guardian
