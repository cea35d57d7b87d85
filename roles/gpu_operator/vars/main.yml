---
__gpu_operator_hosts: >-
  {{ ansible_play_batch | map('extract', hostvars, 'gpu_operator_node') | select('defined')
  | selectattr('joined', 'defined') | selectattr('joined') }}
__gpu_operator_chosen: "{{ __gpu_operator_hosts | selectattr('backend', 'eq', 'operator') | map(attribute='node_name') }}"
__gpu_operator_others: "{{ __gpu_operator_hosts | selectattr('backend', 'eq', 'guardian') | map(attribute='node_name') }}"
__gpu_operator_switching: "{{ __gpu_operator_hosts | map(attribute='changes') | flatten | length > 0 }}"

__gpu_operator_options:
  backend: "{{ gpu_operator_backend }}"
  node_name: "{{ gpufleet_node_name | default('') }}"

gpu_operator_survey:
  gpu_backend: "{{ __gpu_operator_options }}"
