---
kubevirt_options:
  state: "{{ kubevirt_state }}"
  version: "{{ kubevirt_version }}"
  mirror: "{{ kubevirt_mirror }}"
  sha256: "{{ kubevirt_sha256 }}"
  registry: "{{ kubevirt_registry }}"
  spec: "{{ kubevirt_spec }}"
  timeout: "{{ kubevirt_timeout }}"

__kubevirt_chosen: "{{ kubevirt_enabled not in [none, ''] }}"
# Whatever else is typed reaches a module, which refuses it.
__kubevirt_no: ["false", "no", "off", "n", "f", "0"]
kubevirt_off: "{{ kubevirt_enabled | string | trim | lower in __kubevirt_no }}"
# With KubeVirt left out of the whole cluster, a node has nothing to keep away.
__kubevirt_off_everywhere: >-
  {{ kubevirt_server | length > 0 and (hostvars[kubevirt_server]['__kubevirt_result']['skipped'] | default(false)
  or hostvars[kubevirt_server]['kubevirt_enabled'] | default(hostvars[kubevirt_server]['gpufleet_kubevirt']) | default(true)
  | string | trim | lower in __kubevirt_no) }}

__kubevirt_node_options:
  enabled: "{{ kubevirt_enabled }}"
  by: "{{ 'operator' if kubevirt_server else 'owner' }}"

__kubevirt_in_cluster: "{{ inventory_hostname == kubevirt_server and (not kubevirt_off or kubevirt_state != 'present') }}"
__kubevirt_on_node: "{{ inventory_hostname != kubevirt_server and __kubevirt_chosen and not __kubevirt_off_everywhere }}"

kubevirt_survey:
  kubevirt: "{{ kubevirt_options | combine({'allow_upgrade': kubevirt_allow_upgrade}) if __kubevirt_in_cluster else none }}"
  kubevirt_node: "{{ __kubevirt_node_options if __kubevirt_on_node else none }}"
