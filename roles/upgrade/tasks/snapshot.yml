---
- name: Keep the cluster's state
  when: __upgrade_plan['snapshot']
  run_once: true # noqa: run-once[task]
  block:
    - name: Take a snapshot of etcd
      gpufleet.core.etcd_snapshot:
        name: before-upgrade
      delegate_to: "{{ __upgrade_server }}"
      register: __upgrade_taken

    - name: Note where the snapshot is
      ansible.builtin.set_fact:
        __upgrade_snapshot: "{{ '' if ansible_check_mode else __upgrade_taken['path'] }}"
      delegate_to: localhost
      delegate_facts: true
