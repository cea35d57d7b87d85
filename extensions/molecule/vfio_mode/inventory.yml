---
all:
  vars:
    prepared_by: [nvidia_driver]
gpufleet_nodes:
  hosts:
    a100:
      ansible_host: 10.77.0.13
