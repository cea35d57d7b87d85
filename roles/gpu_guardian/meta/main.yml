---
galaxy_info:
  author: The gpufleet authors
  description: Offer a node's GPUs to the cluster
  license: Apache-2.0
  min_ansible_version: "2.19"
