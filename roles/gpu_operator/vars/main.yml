---
__gpu_operator_hosts: >-
  {{ ansible_play_batch | map('extract', hostvars, 'gpu_operator_node') | select('defined')
  | selectattr('joined', 'defined') | selectattr('joined') }}
__gpu_operator_chosen: "{{ __gpu_operator_hosts | selectattr('backend', 'eq', 'operator') | map(attribute='node_name') }}"
__gpu_operator_others: "{{ __gpu_operator_hosts | selectattr('backend', 'eq', 'guardian') | map(attribute='node_name') }}"
__gpu_operator_switching: "{{ __gpu_operator_hosts | map(attribute='changes') | flatten | length > 0 }}"
