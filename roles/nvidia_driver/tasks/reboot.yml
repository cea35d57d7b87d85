---
- name: Reboot for the NVIDIA driver
  ansible.builtin.reboot:
    msg: Reboot for the NVIDIA driver, by gpufleet
    reboot_timeout: "{{ nvidia_driver_reboot_timeout }}"

- name: Check that every card answers after the reboot
  gpufleet.core.nvidia_driver:
    allow_reboot: false
  module_defaults:
    gpufleet.core.nvidia_driver: "{{ nvidia_driver_options }}"
