---
- name: Offer the GPUs to the cluster
  gpufleet.core.gpu_guardian:
  module_defaults:
    gpufleet.core.gpu_guardian: "{{ __gpu_guardian_options }}"
  tags: [gpu_guardian]
