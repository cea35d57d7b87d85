---
galaxy_info:
  author: The gpufleet authors
  description: Take gpufleet off a machine
  license: Apache-2.0
  min_ansible_version: "2.19"
