---
galaxy_info:
  author: The gpufleet authors
  description: Register a machine with the hub
  license: Apache-2.0
  min_ansible_version: "2.19"
