---
galaxy_info:
  author: The gpufleet authors
  description: Drain nodes and bring them back to their recorded settings
  license: Apache-2.0
  min_ansible_version: "2.19"
