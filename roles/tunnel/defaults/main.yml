---
tunnel_endpoint: false
tunnel_port: "{{ gpufleet_tunnel_port | default(2222) }}"
tunnel_remote_admin: "{{ gpufleet_remote_admin | default('') }}"
tunnel_lent: "{{ gpufleet_lent | default(false) }}"
tunnel_node_name: "{{ gpufleet_node_name | default('') }}"
tunnel_trust_new_keys: false
tunnel_timeout: 60
