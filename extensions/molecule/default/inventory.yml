---
gpufleet_servers:
  hosts:
    hub:
      ansible_host: 10.77.0.11
gpufleet_nodes:
  hosts:
    ws:
      ansible_host: 10.77.0.12
    a100:
      ansible_host: 10.77.0.13
