---
# One at a time, so that etcd keeps its quorum.
- name: Set up the further k3s servers
  gpufleet.core.k3s:
    settings: "{{ k3s_options }}"
    secrets: "{{ k3s_secrets }}"
    foreseen: "{{ __k3s_foreseen }}"
    cluster: "{{ k3s_cluster }}"
  throttle: 1
  register: __k3s_server
  tags: [k3s]

- name: Join with the server token
  when: __k3s_server['needs_token'] and not ansible_check_mode
  tags: [k3s]
  block:
    # A failure here would hide its reason, so the next task tells it.
    - name: Read the server token
      gpufleet.core.k3s_server_token_info:
      delegate_to: "{{ cluster_info_server }}"
      no_log: true
      failed_when: false
      ignore_unreachable: true
      register: __k3s_token

    - name: Check that there is a server token
      ansible.builtin.fail:
        msg: "{{ cluster_info_server }} gave no server token: {{ __k3s_token['msg'] | default('no answer') }}"
      when: "'token' not in __k3s_token"

    - name: Join the further k3s servers
      gpufleet.core.k3s:
        settings: "{{ k3s_options }}"
        secrets: "{{ k3s_secrets }}"
        cluster: "{{ k3s_cluster }}"
        token: "{{ __k3s_token['token'] }}"
      throttle: 1

- name: Run the hub on the further servers
  ansible.builtin.import_role: {name: gpufleet.core.hub, tasks_from: serve}
  vars: {hub_cluster: "{{ __k3s_found }}"}
  tags: [hub]
