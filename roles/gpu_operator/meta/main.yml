---
galaxy_info:
  author: The gpufleet authors
  description: Run NVIDIA's GPU Operator on chosen nodes
  license: Apache-2.0
  min_ansible_version: "2.19"
