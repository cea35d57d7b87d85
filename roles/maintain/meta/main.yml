---
galaxy_info:
  author: The gpufleet authors
  description: Patch the operating system, or run tasks of your own, a few nodes at a time
  license: Apache-2.0
  min_ansible_version: "2.19"
