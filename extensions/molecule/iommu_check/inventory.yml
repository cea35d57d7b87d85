---
gpufleet_nodes:
  hosts:
    a100:
      ansible_host: 10.77.0.13
    pascal:
      ansible_host: 10.77.0.14
