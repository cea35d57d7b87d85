---
- name: Use the role alone
  hosts: all
  gather_facts: false
  become: true
  roles:
    - role: gpufleet.core.tunnel
      tunnel_endpoint: true
