---
- name: Set up the first k3s server
  gpufleet.core.k3s:
    settings: "{{ __k3s_options }}"
    secrets: "{{ __k3s_secrets }}"
  when: __k3s_is_first
  register: __k3s_started

- name: Ask the first server about the cluster
  gpufleet.core.k3s_cluster_info:
  delegate_to: "{{ __k3s_first_server }}"
  run_once: true # noqa: run-once[task]
  when: __k3s_described | length == 0
  ignore_unreachable: true
  register: __k3s_asked

# One at a time, so that etcd keeps its quorum.
- name: Set up the further k3s servers
  gpufleet.core.k3s: &member
    settings: "{{ __k3s_options }}"
    secrets: "{{ __k3s_secrets }}"
    cluster: "{{ __k3s_cluster }}"
  throttle: 1
  when: not __k3s_is_first and __k3s_options['role'] == 'server'
  register: __k3s_server

- name: Set up the k3s agents
  gpufleet.core.k3s: *member
  when: __k3s_options['role'] == 'agent'
  register: __k3s_agent

# A killed run may have left tokens behind.
- name: Join the new machines
  ansible.builtin.include_tasks: join.yml
  when: >-
    not ansible_check_mode
    and (__k3s_result['needs_token'] | default(false)
    or __k3s_result['node_name'] | default('') in __k3s_cluster['token_holders'] | default([]))
