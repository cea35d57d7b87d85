---
runtime_options:
  python: "{{ runtime_python }}"
  python_mirror: "{{ runtime_python_mirror }}"
  python_sha256: "{{ runtime_python_sha256 }}"
  index_url: "{{ runtime_index_url }}"
  wheelhouse: "{{ runtime_wheelhouse }}"

__runtime_servers: "{{ k3s_servers | default([]) | select('in', hostvars) | list }}"
__runtime_cluster:
  - "{{ k3s_cluster_cidr | default('') }}"
  - "{{ k3s_service_cidr | default('') }}"
  - "{{ k3s_hub_address | default('') }}"
  - "{{ __runtime_servers }}"
  - "{{ __runtime_servers | map('extract', hostvars, 'ansible_host') | map('default', '') | list }}"
  - "{{ __runtime_servers | map('extract', hostvars, ['ansible_facts', 'gpufleet_preflight', 'address']) | map('default', '') | list }}"
