---
runtime_options: >-
  {{ dict(
    python=runtime_python,
    python_mirror=runtime_python_mirror,
    python_sha256=runtime_python_sha256,
    index_url=runtime_index_url,
    wheelhouse=runtime_wheelhouse,
  ) }}

# Apart, since a proxy's address may hold a login.
__runtime_proxy_options: >-
  {{ dict(
    proxy=runtime_proxy,
    no_proxy=runtime_no_proxy,
    cluster=__runtime_cluster | flatten if runtime_proxy is string else [],
  ) }}

__runtime_servers: "{{ k3s_servers | default([]) | select('in', hostvars) | list }}"
__runtime_cluster:
  - "{{ k3s_cluster_cidr | default('') }}"
  - "{{ k3s_service_cidr | default('') }}"
  - "{{ k3s_hub_address | default('') }}"
  - "{{ __runtime_servers }}"
  - "{{ __runtime_servers | map('extract', hostvars, 'ansible_host') | map('default', '') | list }}"
  - "{{ __runtime_servers | map('extract', hostvars, ['ansible_facts', 'gpufleet_preflight', 'address']) | map('default', '') | list }}"

runtime_survey:
  runtime: "{{ runtime_options | combine(__runtime_proxy_options) }}"
