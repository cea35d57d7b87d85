---
- name: Read the other roles' settings
  ansible.builtin.import_tasks: settings.yml

- name: See that the machine is still free
  gpufleet.core.node_upgrade_info:
  ignore_unreachable: true
  failed_when: false
  register: __upgrade_survey

- name: Choose the nodes that go now
  ansible.builtin.set_fact:
    __upgrade_turn: "{{ __upgrade_plan | gpufleet.core.rollout_turn(__upgrade_outcomes, __upgrade_batch) }}"
  run_once: true # noqa: run-once[task]

- name: Stop the rollout
  ansible.builtin.meta: end_play
  when: __upgrade_turn['stop'] | length > 0

- name: Hold the nodes, and drain those that need it
  gpufleet.core.rollout:
    step: admit
    holder: "{{ __upgrade_holder }}"
    going: "{{ __upgrade_turn['going'] }}"
    later: "{{ __upgrade_turn['later'] }}"
    limits: "{{ __upgrade_limits }}"
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  changed_when: false # Each node tells its own changes.
  register: __upgrade_admitted

- name: Note whose turn it is
  ansible.builtin.set_fact:
    __upgrade_outcome: "{{ (__upgrade_turn['others'] | combine(__upgrade_admitted['outcomes']))[inventory_hostname] }}"

- name: Wait for jobs, and then drain
  ansible.builtin.include_tasks: wait.yml
  when: __upgrade_admitted['waiting'] | length > 0

- name: Change the node
  ansible.builtin.include_tasks: step.yml
  when: __upgrade_outcome['state'] == 'started'

- name: Lift the hold, unless the node has failed
  gpufleet.core.rollout:
    step: release
    holder: "{{ __upgrade_holder }}"
    name: "{{ __upgrade_row['node'] }}"
    failure: "{{ __upgrade_outcome['reason'] if __upgrade_step == 'keep_hold' else '' }}"
  delegate_to: "{{ __upgrade_server }}"
  any_errors_fatal: true
  when: __upgrade_step in ['release', 'keep_hold']

# Of the batch as it began, since a host that was lost has left it.
- name: Note how the batch went
  ansible.builtin.set_fact:
    upgrade_outcomes: "{{ __upgrade_outcomes | combine(dict(__upgrade_hosts | zip(__upgrade_theirs))) }}"
  vars:
    __upgrade_hosts: "{{ __upgrade_turn['others'] | list + __upgrade_admitted['outcomes'] | list }}"
    __upgrade_theirs: "{{ __upgrade_hosts | map('extract', hostvars, '__upgrade_outcome') }}"
  delegate_to: localhost
  delegate_facts: true
  run_once: true # noqa: run-once[task]
