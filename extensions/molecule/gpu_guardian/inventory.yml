---
all:
  vars:
    prepared_by: [runtime, nvidia_driver, k3s]
gpufleet_servers:
  hosts:
    a100:
      ansible_host: 10.77.0.13
