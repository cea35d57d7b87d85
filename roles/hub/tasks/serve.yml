---
- name: Start the hub
  gpufleet.core.hub:
    first: "{{ __k3s_is_first }}"
    cluster: "{{ __k3s_cluster }}"
    port: "{{ hub_port }}"
    addresses: "{{ hub_addresses }}"
    named: "{{ k3s_hub_address | default('', true) | string | trim | length > 0 }}"
    further_servers: "{{ k3s_servers[1:] | map('extract', hostvars, ['__preflight_survey', 'address']) | map('default', '') }}"
    tls_certificate: "{{ hub_tls_certificate }}"
    tls_key: "{{ hub_tls_key }}"
    allow_new_key: "{{ hub_allow_new_key }}"
    join_minutes: "{{ hub_join_minutes }}"
    lent_accounts: "{{ hub_lent_accounts }}"
    mirrors: "{{ dict(__hub_mirrors | zip(query('ansible.builtin.vars', *__hub_mirrors, default=''))) }}"
    runtime_digest: "{{ ansible_facts['gpufleet_runtime']['digest'] | default('') }}"
    timeout: "{{ hub_timeout }}"
  register: __hub_started

- name: Hand over the admin's key
  gpufleet.core.admin_key:
    name: "{{ hub_admin }}"
    dest: "{{ hub_admin_key_dest }}"
    hub: "{{ __hub_started['hub'] }}"
  when: __k3s_is_first and (__hub_started['needs_admin_key'] or hub_new_admin_key | bool)
