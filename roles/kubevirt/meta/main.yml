---
galaxy_info:
  author: The gpufleet authors
  description: Run virtual machines in the cluster
  license: Apache-2.0
  min_ansible_version: "2.19"
