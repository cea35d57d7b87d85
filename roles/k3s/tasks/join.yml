---
- name: Join, and revoke the tokens whatever comes of it
  block:
    # A failure here would end every host with its reason hidden, so the next task tells it.
    - name: Make a join token for each new machine
      gpufleet.core.k3s_join_token:
        agents: "{{ __k3s_agents | selectattr('needs_token') | map(attribute='node_name') }}"
        servers: "{{ __k3s_peers | selectattr('needs_token') | map(attribute='node_name') }}"
      delegate_to: "{{ __k3s_first_server }}"
      run_once: true # noqa: run-once[task]
      no_log: true
      failed_when: false
      ignore_unreachable: true
      register: __k3s_minted

    - name: Check that there is a join token
      ansible.builtin.fail:
        msg: "{{ __k3s_first_server }} made no join token: {{ __k3s_minted['msg'] | default('no answer') }}"
      when: __k3s_result['needs_token'] and 'tokens' not in __k3s_minted

    - name: Join the further k3s servers
      gpufleet.core.k3s: &joining
        settings: "{{ __k3s_options }}"
        secrets: "{{ __k3s_secrets }}"
        cluster: "{{ __k3s_cluster }}"
        token: "{{ __k3s_minted['tokens'][__k3s_result['node_name']] }}"
      throttle: 1
      when: __k3s_server['needs_token'] | default(false)

    - name: Join the k3s agents
      gpufleet.core.k3s: *joining
      when: __k3s_agent['needs_token'] | default(false)

  always:
    - name: Revoke the join tokens
      gpufleet.core.k3s_join_token:
        agents: "{{ ansible_play_hosts_all | map('extract', hostvars, ['__k3s_agent', 'node_name']) | select('defined') }}"
        state: absent
      delegate_to: "{{ __k3s_first_server }}"
      run_once: true # noqa: run-once[task]
