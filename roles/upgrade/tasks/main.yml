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
    k3s: "{{ __k3s_options }}"
    driver: "{{ __nvidia_driver_options }}"
    allow_downgrade: "{{ upgrade_allow_driver_downgrade }}"
  ignore_unreachable: true
  failed_when: false
  register: __upgrade_survey

- name: Note each machine's settings
  ansible.builtin.set_fact:
    __upgrade_host:
      host: "{{ inventory_hostname }}"
      name: "{{ k3s_node_name }}"
      driver: "{{ __upgrade_driver }}"
      survey: "{{ __upgrade_survey }}"
      kubevirt: "{{ none if __kubevirt_off else __upgrade_kubevirt }}"
  vars:
    __upgrade_driver: "{{ __nvidia_driver_options | dict2items | rejectattr('key', 'search', 'mirror') | items2dict }}"
    __upgrade_kubevirt:
      state: "{{ kubevirt_state }}"
      version: "{{ kubevirt_version }}"
      mirror: https://not.needed.invalid
      sha256: "{{ kubevirt_sha256 }}"
      registry: "{{ kubevirt_registry }}"
      spec: "{{ kubevirt_spec }}"
      timeout: "{{ kubevirt_timeout }}"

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
    __upgrade_planned: "{{ __upgrade_hosts | gpufleet.core.rollout_plan(__upgrade_seen, __upgrade_settings) }}"
    __upgrade_ended: {}
    __upgrade_snapshot: ""
  vars:
    __upgrade_seen: "{{ __upgrade_cluster if 'holder' in __upgrade_lock else __upgrade_lock }}"
    __upgrade_hosts: "{{ ansible_play_hosts | map('extract', hostvars, '__upgrade_host') | list }}"
    __upgrade_settings:
      servers: "{{ upgrade_servers }}"
      limited: "{{ ansible_limit is defined }}"
      check_mode: "{{ ansible_check_mode }}"
      driver: "{{ __upgrade_host['driver'] }}"
      max_unavailable: "{{ upgrade_max_unavailable }}"
      max_failures: "{{ upgrade_max_failures }}"
      drain_timeout: "{{ upgrade_drain_timeout }}"
      stop_vms: "{{ upgrade_stop_vms }}"
      timeout: "{{ upgrade_timeout }}"
      probe_image: "{{ upgrade_probe_image }}"
  delegate_to: localhost
  delegate_facts: true
  run_once: true # noqa: run-once[task]

- name: Check that the upgrade is safe
  gpufleet.core.refuse:
    problems: "{{ __upgrade_plan['problems'] }}"
  run_once: true # noqa: run-once[task]

- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ (__upgrade_plan | gpufleet.core.rollout_report({}, true))['lines'] }}"
  run_once: true # noqa: run-once[task]
