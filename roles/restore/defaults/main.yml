---
restore_src: ""
restore_allow_overwrite: false
restore_passphrase: "{{ backup_passphrase | default('') }}"
restore_key_file: "{{ backup_key_file | default('~/.config/gpufleet/backup.key') }}"
