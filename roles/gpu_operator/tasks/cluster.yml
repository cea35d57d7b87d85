---
# A failure here would end every host, so the next task gives it to those that it concerns.
- name: Set up the GPU Operator
  gpufleet.core.gpu_operator:
    nodes: "{{ __gpu_operator_chosen }}"
    release: "{{ __gpu_operator_others }}"
    repository: "{{ gpu_operator_repository }}"
    version: "{{ gpu_operator_version }}"
    values: "{{ gpu_operator_values }}"
    timeout: "{{ gpu_operator_timeout }}"
  delegate_to: "{{ gpu_operator_server }}"
  run_once: true # noqa: run-once[task]
  check_mode: "{{ __gpu_operator_trial or ansible_check_mode }}"
  changed_when: not __gpu_operator_trial and __gpu_operator_result['changes'] | default([]) | length > 0
  failed_when: false
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __gpu_operator_result

- name: Check the GPU Operator
  ansible.builtin.fail:
    msg: "{{ __gpu_operator_result['msg'] | default('No answer came.') }}"
  when:
    - "'nodes' not in __gpu_operator_result"
    - >-
      gpu_operator_node['backend'] == 'operator' or gpu_operator_node['changes'] | length > 0
      or not (__gpu_operator_chosen or __gpu_operator_switching)
