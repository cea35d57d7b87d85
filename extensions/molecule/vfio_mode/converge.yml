---
- name: Use the role alone
  hosts: all
  gather_facts: false
  become: true
  roles:
    - role: gpufleet.core.vfio_mode
      vfio_mode_state: vfio
      vfio_mode_gpus: ["0000:47:00.0"]
