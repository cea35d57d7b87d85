---
- name: Use the role alone
  hosts: all
  gather_facts: false
  become: true
  roles:
    - role: gpufleet.core.k3s
      k3s_servers: [hub]
      k3s_config:
        node-label: ["site={{ inventory_hostname }}"]
