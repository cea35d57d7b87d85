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
      name: "{{ __node_registration_found['node_name'] }}"
      joined: "{{ __node_registration_found['joined'] }}"
      replace: "{{ __node_registration_found['node_name'] in [inventory_hostname | lower, k3s_node_name | lower] }}"

# A failure here would end every host with its reason hidden, so the next task tells it.
- name: Make a registration token for each new machine
  gpufleet.core.registration_token:
    hosts: "{{ ansible_play_batch | map('extract', hostvars, '__node_registration_request') | select('defined') }}"
  delegate_to: "{{ __k3s_answering | default(__k3s_first_server) }}"
  run_once: true # noqa: run-once[task]
  no_log: true
  failed_when: false
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __node_registration_minted

- name: Check that there is a registration token
  ansible.builtin.fail:
    msg: >-
      {{ __k3s_answering | default(__k3s_first_server) }} made no registration token:
      {{ __node_registration_minted['errors'][__node_registration_found['node_name']]
      | default(__node_registration_minted['msg'] | default('no answer')) }}
  when: __node_registration_found['node_name'] not in __node_registration_minted['tokens'] | default({})

- name: Redeem the registration token
  gpufleet.core.node_registration:
    token: "{{ __node_registration_minted['tokens'][__node_registration_found['node_name']] }}"
    cluster: "{{ __k3s_cluster | combine({'hub': __node_registration_hub}) }}"
    node_name: "{{ k3s_node_name }}"
    allow_rejoin: "{{ __k3s_may_rejoin }}"
    role: "{{ 'server' if inventory_hostname in k3s_servers else 'agent' }}"
    first: "{{ __k3s_is_first }}"
    hub_port: "{{ hub_port }}"
    owner: "{{ node_registration_owner }}"
    lent: "{{ node_registration_lent }}"
    variables: "{{ node_registration_variables }}"
