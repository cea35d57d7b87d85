---
galaxy_info:
  author: The gpufleet authors
  description: Upgrade the driver, k3s, KubeVirt and gpufleet, a few nodes at a time
  license: Apache-2.0
  min_ansible_version: "2.19"
