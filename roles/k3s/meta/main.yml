---
galaxy_info:
  author: The gpufleet authors
  description: Make a machine a k3s server or agent
  license: Apache-2.0
  min_ansible_version: "2.19"
