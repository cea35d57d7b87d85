---
- name: Accept tunnels on the servers
  gpufleet.core.tunnel_endpoint:
    port: "{{ tunnel_port }}"
    node_name: "{{ tunnel_node_name }}"
    runtime_digest: "{{ ansible_facts['gpufleet_runtime']['digest'] | default('') }}"
  when: tunnel_endpoint | bool

- name: Open the tunnel to the hub
  gpufleet.core.tunnel:
    remote_admin: "{{ tunnel_remote_admin }}"
    lent: "{{ tunnel_lent }}"
    trust_new_keys: "{{ tunnel_trust_new_keys }}"
    timeout: "{{ tunnel_timeout }}"
