---
- name: Start the hub
  gpufleet.core.hub:
    first: "{{ __hub_is_first }}"
    cluster: "{{ hub_cluster or cluster_info_result }}"
    port: "{{ hub_port }}"
    addresses: "{{ hub_addresses }}"
    named: "{{ k3s_hub_address | default(gpufleet_hub_address) | default('', true) | string | trim | length > 0 }}"
    further_servers: "{{ __hub_servers[1:] | map('extract', hostvars, ['ansible_facts', 'gpufleet_preflight', 'address']) | map('default', '') }}"
    tls_certificate: "{{ hub_tls_certificate }}"
    tls_key: "{{ hub_tls_key }}"
    allow_new_key: "{{ hub_allow_new_key }}"
    join_minutes: "{{ hub_join_minutes }}"
    lent_accounts: "{{ hub_lent_accounts }}"
    mirrors: "{{ __hub_mirrors }}"
    runtime_digest: "{{ ansible_facts['gpufleet_runtime']['digest'] | default('') }}"
    timeout: "{{ hub_timeout }}"
  register: hub_result

- name: Hand over the admin's key
  gpufleet.core.admin_key:
    name: "{{ hub_admin }}"
    dest: "{{ hub_admin_key_dest }}"
    hub: "{{ hub_result['hub'] }}"
  when: __hub_is_first and (hub_result['needs_admin_key'] or hub_new_admin_key | bool)
