---
galaxy_info:
  author: The gpufleet authors
  description: Report every problem before anything changes
  license: Apache-2.0
  min_ansible_version: "2.19"
