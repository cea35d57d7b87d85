---
maintain_packages: []
maintain_tasks: ""
maintain_name: ""
maintain_reboot: if_needed
maintain_allow_reboot: "{{ gpufleet_allow_reboot | default(false) }}"
maintain_reboot_timeout: 900
