---
galaxy_info:
  author: The gpufleet authors
  description: Pause and resume nodes, and read their status
  license: Apache-2.0
  min_ansible_version: "2.19"
