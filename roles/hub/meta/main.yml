---
galaxy_info:
  author: The gpufleet authors
  description: Run the hub service on a k3s server
  license: Apache-2.0
  min_ansible_version: "2.19"
