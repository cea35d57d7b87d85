---
galaxy_info:
  author: The gpufleet authors
  description: Slice, partition, reserve and pool cards
  license: Apache-2.0
  min_ansible_version: "2.19"
