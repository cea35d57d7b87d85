---
- name: Sum up
  ansible.builtin.set_fact:
    __upgrade_report: "{{ __upgrade_summary }}"
    upgrade_rollout: "{{ __upgrade_summary['rollout'] | combine({'snapshot': '' if ansible_check_mode else __upgrade_snapshot['path'] | default('')}) }}"
  vars:
    __upgrade_summary: "{{ __upgrade_plan | gpufleet.core.rollout_report(__upgrade_outcomes, ansible_check_mode) }}"
  run_once: true # noqa: run-once[task]

- name: Note what is left on each machine that was not upgraded
  gpufleet.core.rollout:
    step: announce
    holder: "{{ __upgrade_holder }}"
    notices: "{{ __upgrade_report['notices'] }}"
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  when: __upgrade_report['notices'] | length > 0

# Last, since it replaces a pod on every node and cannot be taken back.
- name: Upgrade KubeVirt
  ansible.builtin.include_role: {name: gpufleet.core.kubevirt}
  vars: {kubevirt_allow_upgrade: true}
  when: inventory_hostname == __upgrade_server and upgrade_rollout['kubevirt'] is not none

- name: Give the lock back
  gpufleet.core.rollout_lock:
    state: released
    holder: "{{ __upgrade_holder }}"
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  # The report matters more, and the lock ends with the run anyway.
  failed_when: false
  ignore_unreachable: true

- name: Show how it went
  ansible.builtin.debug:
    msg: "{{ __upgrade_report['lines'] }}"
  run_once: true # noqa: run-once[task]
  when: not ansible_check_mode

- name: Report each node
  gpufleet.core.node_outcome:
    name: "{{ inventory_hostname }}"
    result: "{{ __upgrade_report }}"

- name: Check that the rollout has ended
  ansible.builtin.fail:
    msg: "The rollout stopped, because {{ upgrade_rollout['stopped'] }}. Running it again continues it."
  when: upgrade_rollout['stopped'] | length > 0 and inventory_hostname == ansible_play_hosts | first
