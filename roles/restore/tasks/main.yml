---
- name: Read the k3s role's settings
  ansible.builtin.import_role: {name: gpufleet.core.k3s, tasks_from: settings, public: true}

- name: Restore the servers
  # No server may go on without the others.
  any_errors_fatal: true
  module_defaults:
    gpufleet.core.cluster_restore:
      src: "{{ restore_src }}"
      passphrase: "{{ restore_passphrase }}"
      key_file: "{{ restore_key_file }}"
      settings: "{{ k3s_options }}"
      secrets: "{{ k3s_secrets }}"
      allow_overwrite: "{{ restore_allow_overwrite }}"
  block:
    - name: Check that every server takes part
      gpufleet.core.refuse:
        problems:
          - code: server_left_out
            message: "This run leaves out {{ absent | join(', ') }}, where the old cluster could live on."
            fix: Run it on all servers. Take one that is gone for good out of the inventory.
      vars:
        absent: "{{ k3s_servers | difference(ansible_play_batch) }}"
      when: absent | length > 0

    - name: Check the backup and the servers
      gpufleet.core.cluster_restore:
      check_mode: true
      changed_when: false
      diff: false
      register: __restore_checked

    - name: Look the servers over
      ansible.builtin.import_role: {name: gpufleet.core.preflight}
      vars:
        # The first is about to get a cluster, and the others to leave theirs for it.
        preflight_skip: [second_cluster, earlier_cluster, data_missing]

    - name: Install gpufleet's own code on the first server
      ansible.builtin.import_role: {name: gpufleet.core.runtime}
      when: k3s_options['first']

    - name: Decrypt the backup before any server stops
      gpufleet.core.cluster_restore:
        step: open
      when: k3s_options['first'] and __restore_checked['encrypted']

    - name: Stop the further servers
      gpufleet.core.cluster_restore:
        step: stop
      when: not k3s_options['first']

    - name: Give the first server the backup
      gpufleet.core.cluster_restore:
        kept_nodes: "{{ k3s_servers | map('extract', hostvars, ['__restore_checked', 'kept_node']) | select | list }}"
      when: k3s_options['first']

    - name: Empty the further servers
      gpufleet.core.cluster_restore:
        step: empty
      when: not k3s_options['first']

    - name: Note that the servers are restored # noqa: var-naming[no-role-prefix]
      ansible.builtin.set_fact:
        k3s_restored: true
