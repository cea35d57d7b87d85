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

    - name: Go through the components
      ansible.builtin.include_tasks: restore_part.yml
      loop: "{{ parts }}"
      loop_control: {loop_var: part}
