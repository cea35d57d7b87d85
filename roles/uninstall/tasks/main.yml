---
- name: Take gpufleet off the machine
  gpufleet.core.uninstall:
    force: "{{ uninstall_force }}"
    timeout: "{{ uninstall_timeout }}"
    purge_driver: "{{ uninstall_purge_driver }}"
    keep_cli: "{{ uninstall_keep_cli }}"
    delete_cluster: "{{ uninstall_delete_cluster }}"
    delete_volumes: "{{ uninstall_delete_volumes }}"
    leaving: "{{ uninstall_leaving }}"
  register: uninstall_result
