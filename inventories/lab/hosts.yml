---
# The hosts that `scripts/lab up` starts. `scripts/lab inventory NAME...` writes an inventory for any others.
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
