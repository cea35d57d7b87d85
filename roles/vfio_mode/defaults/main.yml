---
vfio_mode_state: keep
vfio_mode_gpus: []
vfio_mode_allow_display: false
vfio_mode_allow_other_devices: false
vfio_mode_wait: false
vfio_mode_evict: false
vfio_mode_timeout: 0
vfio_mode_override_owner: "{{ vfio_mode_asked_for }}"
vfio_mode_asked_for: false
vfio_mode_joining: false
