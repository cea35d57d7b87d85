---
maintain_options:
  packages: "{{ maintain_packages }}"
  tasks: "{{ maintain_tasks }}"
  name: "{{ maintain_name }}"
  reboot: "{{ maintain_reboot }}"
  allow_reboot: "{{ maintain_allow_reboot }}"
  controller_boot_id: "{{ lookup('ansible.builtin.file', '/proc/sys/kernel/random/boot_id', errors='ignore') }}"
