---
- name: Read the other roles' settings
  ansible.builtin.import_tasks: settings.yml

- name: Read the kubevirt role's settings
  ansible.builtin.import_role: {name: gpufleet.core.kubevirt, tasks_from: settings, public: true}

# First, since a plan holds only while nothing else changes versions. If the server does not answer, the plan says so.
- name: Take the cluster's lock on rollouts
  gpufleet.core.rollout_lock:
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  failed_when: false
  ignore_unreachable: true
  register: __upgrade_lock

- name: Check that no other rollout is under way
  gpufleet.core.refuse:
    problems: "{{ __upgrade_lock['problems'] | default([]) }}"
  run_once: true # noqa: run-once[task]

# A host that does not answer is part of the plan.
- name: See what each machine runs
  gpufleet.core.node_upgrade_info:
    k3s: "{{ k3s_options }}"
    driver: "{{ nvidia_driver_options }}"
    allow_downgrade: "{{ upgrade_allow_driver_downgrade }}"
  ignore_unreachable: true
  failed_when: false
  register: __upgrade_survey
  when: not __upgrade_maintains

- name: See what the maintenance means for each machine
  ansible.builtin.include_role: {name: gpufleet.core.maintain}
  when: __upgrade_maintains

- name: Note each machine's settings
  ansible.builtin.set_fact:
    __upgrade_host:
      host: "{{ inventory_hostname }}"
      name: "{{ k3s_node_name }}"
      survey: "{{ maintain_survey if __upgrade_maintains else __upgrade_survey }}"
      # Without the mirrors, whose addresses may hold a login.
      driver: "{{ nvidia_driver_options | dict2items | rejectattr('key', 'search', 'mirror') | items2dict }}"
      kubevirt: "{{ none if kubevirt_off or __upgrade_maintains else kubevirt_options | combine({'mirror': 'https://not.needed.invalid'}) }}"

- name: Read the cluster
  gpufleet.core.rollout:
    step: look
    kubevirt: "{{ hostvars[__upgrade_server]['__upgrade_host']['kubevirt'] | default(none) }}"
  delegate_to: "{{ __upgrade_server }}"
  run_once: true # noqa: run-once[task]
  failed_when: false
  ignore_unreachable: true
  register: __upgrade_cluster

- name: Make the plan
  ansible.builtin.set_fact:
    upgrade_plan: "{{ __upgrade_hosts | gpufleet.core.rollout_plan(__upgrade_seen, __upgrade_settings) }}"
    upgrade_outcomes: {}
  vars:
    __upgrade_seen: "{{ __upgrade_cluster if 'holder' in __upgrade_lock else __upgrade_lock }}"
    __upgrade_hosts: "{{ ansible_play_hosts | map('extract', hostvars, '__upgrade_host') | list }}"
    __upgrade_settings: >-
      {{ dict(
        playbook='maintain' if __upgrade_maintains else 'upgrade',
        servers=upgrade_servers,
        limited=ansible_limit is defined,
        check_mode=ansible_check_mode,
        driver=__upgrade_host['driver'],
        max_unavailable=upgrade_max_unavailable,
        max_failures=upgrade_max_failures,
        job_timeout=upgrade_job_timeout,
        drain_timeout=upgrade_drain_timeout,
        stop_vms=upgrade_stop_vms,
        timeout=upgrade_timeout,
        probe_image=upgrade_probe_image,
      ) }}
  delegate_to: localhost
  delegate_facts: true
  run_once: true # noqa: run-once[task]

- name: Check that the rollout is safe
  gpufleet.core.refuse:
    problems: "{{ __upgrade_plan['problems'] }}"
  run_once: true # noqa: run-once[task]

- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ (__upgrade_plan | gpufleet.core.rollout_report({}, true))['lines'] }}"
  run_once: true # noqa: run-once[task]
