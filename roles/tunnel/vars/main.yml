---
__tunnel_endpoint_options:
  port: "{{ tunnel_port }}"
  node_name: "{{ tunnel_node_name }}"
  runtime_digest: "{{ ansible_facts['gpufleet_runtime']['digest'] | default('') }}"

__tunnel_options: >-
  {{ dict(
    remote_admin=tunnel_remote_admin,
    lent=tunnel_lent,
    trust_new_keys=tunnel_trust_new_keys,
    timeout=tunnel_timeout,
  ) }}

tunnel_survey:
  tunnel_endpoint: "{{ __tunnel_endpoint_options if tunnel_endpoint | bool else none }}"
  tunnel: "{{ __tunnel_options }}"
