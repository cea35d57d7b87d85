---
all:
  vars:
    prepared_by: [runtime, k3s]
gpufleet_servers:
  hosts:
    hub:
      ansible_host: 10.77.0.11
