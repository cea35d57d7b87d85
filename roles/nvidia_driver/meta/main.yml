---
galaxy_info:
  author: The gpufleet authors
  description: Give every NVIDIA card a working driver
  license: Apache-2.0
  min_ansible_version: "2.19"
