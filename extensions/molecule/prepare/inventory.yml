---
gpufleet_nodes:
  hosts:
    pascal:
      ansible_host: 10.77.0.14
