---
- name: Let the jobs end
  gpufleet.core.rollout_wait:
    holder: "{{ __upgrade_holder }}"
    names: "{{ __upgrade_admitted['waiting'] }}"
    timeout: "{{ __upgrade_plan['job_timeout'] }}"
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]

# An owner may have come back meanwhile.
- name: See that the machine is still free
  gpufleet.core.node_upgrade_info:
  ignore_unreachable: true
  failed_when: false
  register: __upgrade_survey

- name: Drain the nodes
  gpufleet.core.rollout:
    step: drain
    holder: "{{ __upgrade_holder }}"
    going: "{{ __upgrade_turn['going'] }}"
    outcomes: "{{ __upgrade_admitted['outcomes'] }}"
    others: "{{ (__upgrade_plan | gpufleet.core.rollout_turn(__upgrade_outcomes, __upgrade_batch))['others'] }}"
    limits: "{{ __upgrade_limits }}"
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  changed_when: false # Each node tells its own changes.
  register: __upgrade_drained

- name: Note which nodes are empty
  ansible.builtin.set_fact:
    __upgrade_outcome: "{{ __upgrade_drained['outcomes'][inventory_hostname] | default(__upgrade_outcome) }}"
