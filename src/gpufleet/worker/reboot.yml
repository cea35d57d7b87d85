---
- name: Reboot for {{ part }}
  ansible.builtin.reboot:
    msg: Reboot for {{ part }}, by gpufleet
    reboot_timeout: 900

- name: Restore again after the reboot, and check {{ part }}
  gpufleet.core.restore:
    part: "{{ part }}"
    allow_reboot: false
