---
- name: Take a snapshot of etcd
  gpufleet.core.etcd_snapshot:
    name: before-upgrade
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  when: __upgrade_plan['snapshot']
  register: __upgrade_snapshot
