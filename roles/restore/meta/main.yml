---
galaxy_info:
  author: The gpufleet authors
  description: Bring the servers back to a backup
  license: Apache-2.0
  min_ansible_version: "2.19"
