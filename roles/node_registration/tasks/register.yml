---
- name: Register with the hub
  gpufleet.core.node_registration:
    token: "{{ node_registration_token }}"
    cluster: "{{ __k3s_cluster | combine({'hub': __node_registration_hub}) }}"
    node_name: "{{ k3s_node_name }}"
    allow_rejoin: "{{ __k3s_may_rejoin }}"
    role: "{{ 'server' if inventory_hostname in k3s_servers else 'agent' }}"
    first: "{{ __k3s_is_first }}"
    hub_port: "{{ hub_port }}"
    owner: "{{ node_registration_owner if __node_registration_minting else '' }}"
    lent: "{{ node_registration_lent if __node_registration_minting else '' }}"
    variables: "{{ node_registration_variables if __node_registration_minting else '' }}"
  register: __node_registration_found

- name: Register the new machines
  ansible.builtin.include_tasks: mint.yml
  when: __node_registration_found['needs_token'] and not ansible_check_mode
