---
galaxy_info:
  author: The gpufleet authors
  description: Say whether each card could go to a virtual machine
  license: Apache-2.0
  min_ansible_version: "2.19"
