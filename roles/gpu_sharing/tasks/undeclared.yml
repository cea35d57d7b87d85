---
# It needs no connection, so a host that is down still has its say.
- name: Say what this host's variables declare
  ansible.builtin.set_fact:
    __gpu_sharing_asked: "{{ gpu_sharing_options | combine(named) }}"
  vars:
    named:
      owner: "{{ node_registration_owner | default(gpufleet_owner | default('')) }}"
      admin: "{{ hub_admin | default('admin') if inventory_hostname in groups.get('gpufleet_servers', []) else '' }}"

- name: Look for what is not declared
  gpufleet.core.undeclared:
    declared: "{{ __gpu_sharing_of_all | gpufleet.core.sharing_declared }}"
    prune: "{{ gpu_sharing_prune }}"
    limited: "{{ ansible_limit is defined or ansible_play_batch | length != ansible_play_hosts_all | length }}"
  delegate_to: "{{ gpu_sharing_server }}"
  run_once: true # noqa: run-once[task]
  register: gpu_sharing_undeclared
