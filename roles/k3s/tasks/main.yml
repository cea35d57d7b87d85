---
- name: Set up the first k3s server
  gpufleet.core.k3s:
    settings: "{{ __k3s_options }}"
    secrets: "{{ __k3s_secrets }}"
  when: __k3s_is_first
  register: __k3s_started

- name: Ask the first server about the cluster
  gpufleet.core.k3s_cluster_info:
  delegate_to: "{{ __k3s_first_server or inventory_hostname }}"
  run_once: true # noqa: run-once[task]
  when: k3s_servers | length > 0 and __k3s_described | length == 0
  ignore_unreachable: true
  register: __k3s_asked

- name: Run the hub on the first server
  ansible.builtin.import_role: {name: gpufleet.core.hub}
  when: __k3s_is_first

- name: Register the machines
  ansible.builtin.import_role: {name: gpufleet.core.node_registration}

- name: Add the further servers
  ansible.builtin.include_tasks: further_server.yml
  when: not __k3s_is_first and inventory_hostname in k3s_servers

- name: Set up the k3s agents
  gpufleet.core.k3s:
    settings: "{{ __k3s_options }}"
    secrets: "{{ __k3s_secrets }}"
    cluster: "{{ __k3s_cluster }}"
  when: inventory_hostname not in k3s_servers
