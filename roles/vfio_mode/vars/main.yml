---
__vfio_mode_options: >-
  {{ dict(
    mode=vfio_mode_state,
    gpus=vfio_mode_gpus,
    allow_display=vfio_mode_allow_display,
    allow_other_devices=vfio_mode_allow_other_devices,
    wait=vfio_mode_wait,
    evict=vfio_mode_evict,
    timeout=vfio_mode_timeout,
    override_owner=vfio_mode_override_owner,
    joining=vfio_mode_joining,
  ) }}

vfio_mode_survey:
  gpu_mode: "{{ __vfio_mode_options }}"
