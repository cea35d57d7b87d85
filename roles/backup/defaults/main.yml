---
backup_dest: ""
backup_server: "{{ inventory_hostname }}"
