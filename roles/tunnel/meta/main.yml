---
galaxy_info:
  author: The gpufleet authors
  description: Keep a reverse SSH tunnel from each node to the hub
  license: Apache-2.0
  min_ansible_version: "2.19"
