---
all:
  vars:
    prepared_by: [runtime]
gpufleet_servers:
  hosts:
    hub:
      ansible_host: 10.77.0.11
gpufleet_nodes:
  hosts:
    a100:
      ansible_host: 10.77.0.13
