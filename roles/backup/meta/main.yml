---
galaxy_info:
  author: The gpufleet authors
  description: Save the cluster in a file on the controller
  license: Apache-2.0
  min_ansible_version: "2.19"
