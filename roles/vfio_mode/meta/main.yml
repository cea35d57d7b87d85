---
galaxy_info:
  author: The gpufleet authors
  description: Give cards to virtual machines or to containers
  license: Apache-2.0
  min_ansible_version: "2.19"
