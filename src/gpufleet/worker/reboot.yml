---
- name: Reboot for the NVIDIA driver
  ansible.builtin.reboot:
    msg: Reboot for the NVIDIA driver, by gpufleet
    reboot_timeout: 900

- name: Check that every card answers after the reboot
  gpufleet.core.restore:
    part: nvidia_driver
    allow_reboot: false
