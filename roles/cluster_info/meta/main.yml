---
galaxy_info:
  author: The gpufleet authors
  description: Find a server that answers, and learn about its cluster
  license: Apache-2.0
  min_ansible_version: "2.19"
