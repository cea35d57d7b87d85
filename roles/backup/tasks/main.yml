---
- name: Save the cluster
  gpufleet.core.cluster_backup:
    dest: "{{ backup_dest }}"
    passphrase: "{{ backup_passphrase }}"
    recipients: "{{ backup_recipients }}"
    key_file: "{{ backup_key_file }}"
  delegate_to: "{{ backup_server }}"
  run_once: true # noqa: run-once[task]
  register: __backup_saved

- name: Say where the backup is
  ansible.builtin.debug:
    msg: "The backup is {{ __backup_saved['path'] }}. Whoever has it and its key owns the cluster."
  run_once: true # noqa: run-once[task]
  when: not ansible_check_mode
