---
backup_dest: ""
backup_server: "{{ inventory_hostname }}"
backup_passphrase: ""
backup_recipients: []
backup_key_file: ~/.config/gpufleet/backup.key
