---
__kubevirt_chosen: "{{ kubevirt_enabled not in [none, ''] }}"
# Whatever else is typed reaches a module, which refuses it.
__kubevirt_no: ["false", "no", "off", "n", "f", "0"]
__kubevirt_off: "{{ kubevirt_enabled | string | trim | lower in __kubevirt_no }}"
# With KubeVirt left out of the whole cluster, a node has nothing to keep away.
__kubevirt_off_everywhere: >-
  {{ kubevirt_server | length > 0 and (hostvars[kubevirt_server]['__kubevirt_result']['skipped'] | default(false)
  or hostvars[kubevirt_server]['gpufleet_kubevirt'] | default(true) | string | trim | lower in __kubevirt_no) }}
