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
    declared: "{{ node_registration_users | map(attribute='name', default='') | map('string') | map('trim') | map('lower') }}"
    claim:
      name: "{{ node_registration_result['node_name'] }}"
      joined: "{{ node_registration_result['joined'] }}"
      registered: "{{ node_registration_result.get('registration', {}) | length > 0 }}"
      add_owner: "{{ declared | intersect([node_registration_owner | string | trim | lower]) | length > 0 }}"
      replace: "{{ node_registration_result['node_name'] in [inventory_hostname | lower, __node_registration_name | lower] }}"
