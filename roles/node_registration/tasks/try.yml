---
- name: Work out the request for a token
  ansible.builtin.import_tasks: request.yml

# In check mode the module makes no token, so there is nothing to hide.
- name: Try a registration token for each new machine
  gpufleet.core.registration_token:
    hosts: "{{ ansible_play_batch | map('extract', hostvars, '__node_registration_request') | select('defined') }}"
    admin: "{{ first['hub_admin'] | default(hub_admin) if adding else omit }}"
  vars:
    first: "{{ hostvars[__node_registration_servers[0]] }}"
    adding: "{{ first['hub_result']['needs_admin_key'] | default(false) or first['hub_new_admin_key'] | default(hub_new_admin_key) | bool }}"
  check_mode: true
  delegate_to: "{{ cluster_info_server }}"
  run_once: true # noqa: run-once[task]
  failed_when: false # The real run may first start a server that is down.
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __node_registration_tried

- name: Check that the machine could register
  ansible.builtin.fail:
    msg: "{{ joins_as }} could not register: {{ __node_registration_tried['errors'][joins_as] }}"
  vars:
    joins_as: "{{ node_registration_result['node_name'] }}"
  when: joins_as in __node_registration_tried['errors'] | default({})
