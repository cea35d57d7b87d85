---
galaxy_info:
  author: The gpufleet authors
  description: Keep a lent machine its owner's
  license: Apache-2.0
  min_ansible_version: "2.19"
