---
uninstall_force: false
uninstall_timeout: 60
uninstall_purge_driver: false
uninstall_keep_cli: "{{ ansible_connection == 'local' and ansible_playbook_python is match('/opt/gpufleet/') }}"
uninstall_delete_cluster: false
uninstall_delete_volumes: false
uninstall_leaving: []
