---
- name: Put each card in its mode
  gpufleet.core.gpu_mode:
  module_defaults:
    gpufleet.core.gpu_mode: "{{ __vfio_mode_options }}"
  tags: [vfio_mode]
