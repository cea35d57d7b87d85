---
- name: Check that there is a way to a token
  ansible.builtin.fail:
    msg: This machine must register again, for which it needs a new token. Make one with `gpufleet node token create`.
  when: not __node_registration_minting

# A host's word for its own name displaces no other machine's key: the inventory must say the same.
- name: Say what the token should grant
  ansible.builtin.set_fact:
    __node_registration_request: >-
      {{ __node_registration_wanted | dict2items | rejectattr('value', 'in', ['', none]) | items2dict | combine(claim) }}
  vars:
    claim:
      name: "{{ node_registration_result['node_name'] }}"
      joined: "{{ node_registration_result['joined'] }}"
      replace: "{{ node_registration_result['node_name'] in [inventory_hostname | lower, __node_registration_name | lower] }}"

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
    gpufleet.core.node_registration: "{{ node_registration_options }}"
