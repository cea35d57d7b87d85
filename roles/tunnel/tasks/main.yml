---
- name: Have the tunnel
  tags: [tunnel]
  block:
    - name: Accept tunnels on the servers
      gpufleet.core.tunnel_endpoint:
      module_defaults:
        gpufleet.core.tunnel_endpoint: "{{ __tunnel_endpoint_options }}"
      when: tunnel_endpoint | bool

    - name: Open the tunnel to the hub
      gpufleet.core.tunnel:
      module_defaults:
        gpufleet.core.tunnel: "{{ __tunnel_options }}"
