---
- name: Start the hub
  gpufleet.core.hub:
  module_defaults:
    gpufleet.core.hub: "{{ __hub_options }}"
  register: hub_result

- name: Hand over the admin's key
  gpufleet.core.admin_key:
    name: "{{ hub_admin }}"
    dest: "{{ hub_admin_key_dest }}"
    hub: "{{ hub_result['hub'] }}"
  when: __hub_is_first and (hub_result['needs_admin_key'] or hub_new_admin_key | bool)
