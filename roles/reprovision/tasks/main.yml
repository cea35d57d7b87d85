---
# A host that is down, or has not joined, goes by the inventory.
- name: Ask the host for its node name
  gpufleet.core.node_name_info:
  ignore_unreachable: true
  register: __reprovision_asked

- name: Re-provision the node
  gpufleet.core.node_reprovision:
    name: "{{ (__reprovision_asked['node_name'] | default('') or gpufleet_node_name | default(inventory_hostname, true)) | trim | lower }}"
    timeout: "{{ reprovision_timeout }}"
    stop_vms: "{{ reprovision_stop_vms }}"
    allow_reboot: "{{ reprovision_allow_reboot }}"
  delegate_to: "{{ reprovision_server }}"
  throttle: 1
