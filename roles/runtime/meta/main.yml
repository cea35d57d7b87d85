---
galaxy_info:
  author: The gpufleet authors
  description: Install gpufleet's code and its Python environment
  license: Apache-2.0
  min_ansible_version: "2.19"
