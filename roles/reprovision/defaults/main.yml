---
reprovision_server: "{{ inventory_hostname }}"
reprovision_timeout: 300
reprovision_stop_vms: false
reprovision_allow_reboot: false
