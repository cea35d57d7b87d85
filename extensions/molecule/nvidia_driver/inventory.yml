---
gpufleet_nodes:
  hosts:
    ws:
      ansible_host: 10.77.0.12
