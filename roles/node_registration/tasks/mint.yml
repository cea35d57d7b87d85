---
- name: Work out the request for a token
  ansible.builtin.import_tasks: request.yml

# A failure here would end every host with its reason hidden, so the next task tells it.
- name: Make a registration token for each new machine
  gpufleet.core.registration_token:
    hosts: "{{ ansible_play_batch | map('extract', hostvars, '__node_registration_request') | select('defined') }}"
  delegate_to: "{{ cluster_info_server }}"
  run_once: true # noqa: run-once[task]
  no_log: true
  failed_when: false
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __node_registration_minted

- name: Check that there is a registration token
  ansible.builtin.fail:
    msg: >-
      {{ cluster_info_server }} made no registration token:
      {{ __node_registration_minted['errors'][node_registration_result['node_name']]
      | default(__node_registration_minted['msg'] | default('no answer')) }}
  when: node_registration_result['node_name'] not in __node_registration_minted['tokens'] | default({})

- name: Redeem the registration token
  gpufleet.core.node_registration:
    token: "{{ __node_registration_minted['tokens'][node_registration_result['node_name']] }}"
    owner: "{{ node_registration_owner }}"
    lent: "{{ node_registration_lent }}"
    variables: "{{ node_registration_variables }}"
  module_defaults:
    gpufleet.core.node_registration: "{{ __node_registration_options }}"
