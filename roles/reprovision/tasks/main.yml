---
- name: Find each host's node
  ansible.builtin.import_role: {name: gpufleet.core.node_drain, tasks_from: name}

- name: Re-provision the node
  gpufleet.core.node_reprovision:
    name: "{{ __node_drain_name or gpufleet_node_name | default(inventory_hostname, true) }}"
    timeout: "{{ reprovision_timeout }}"
    stop_vms: "{{ reprovision_stop_vms }}"
    allow_reboot: "{{ reprovision_allow_reboot }}"
  delegate_to: "{{ reprovision_server }}"
  throttle: 1
