---
# Leaves in __k3s_answering the first server that can describe the cluster, unless this run has heard from the first.
- name: Ask the servers about the cluster
  gpufleet.core.k3s_cluster_info:
  delegate_to: "{{ __k3s_candidate }}"
  loop: "{{ k3s_servers if __k3s_described | length == 0 else [] }}"
  loop_control:
    loop_var: __k3s_candidate
    break_when: __k3s_answers['cluster']['version'] is defined
  run_once: true # noqa: run-once[task]
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when no server answers.
  register: __k3s_answers

- name: Choose the server that answered
  ansible.builtin.set_fact:
    __k3s_asked: "{{ answer }}"
    __k3s_answering: "{{ answer['__k3s_candidate'] }}"
  vars:
    answers: "{{ __k3s_answers['results'] | default([]) }}"
    answer: "{{ (answers | selectattr('cluster.version', 'defined') | list + answers) | first }}"
  run_once: true # noqa: run-once[task]
  when: answers | length > 0
