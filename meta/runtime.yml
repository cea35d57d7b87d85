---
requires_ansible: ">=2.19.0"
# The modules of a run that changes nothing. None that replaces or removes the host's code may be here.
plugin_routing:
  modules:
    gpu_guardian: {action_plugin: gpufleet.core.prefer_installed}
    gpu_mode: {action_plugin: gpufleet.core.prefer_installed}
    gpu_sharing: {action_plugin: gpufleet.core.prefer_installed}
    hub: {action_plugin: gpufleet.core.prefer_installed}
    iommu_info: {action_plugin: gpufleet.core.prefer_installed}
    k3s: {action_plugin: gpufleet.core.prefer_installed}
    k3s_cluster_info: {action_plugin: gpufleet.core.prefer_installed}
    kubevirt: {action_plugin: gpufleet.core.prefer_installed}
    kubevirt_node: {action_plugin: gpufleet.core.prefer_installed}
    node_registration: {action_plugin: gpufleet.core.prefer_installed}
    nvidia_driver: {action_plugin: gpufleet.core.prefer_installed}
    owner_protection: {action_plugin: gpufleet.core.prefer_installed}
    tunnel: {action_plugin: gpufleet.core.prefer_installed}
    tunnel_endpoint: {action_plugin: gpufleet.core.prefer_installed}
