---
- name: Note which cards work, and upgrade the packages
  gpufleet.core.node_maintenance:
    state: started
    settings: "{{ maintain_options }}"
  register: __maintain_started

- name: Apply your tasks
  when: __maintain_started['tasks_due']
  block:
    - name: Gather facts for your tasks
      ansible.builtin.setup:

    - name: Run your tasks
      ansible.builtin.include_tasks:
        file: "{{ __maintain_file['path'] }}"
        apply:
          # For one in a role, which the check of the file does not see.
          module_defaults:
            ansible.builtin.reboot:
              reboot_command: /bin/sh -c 'echo "Leave the reboot to gpufleet, by creating /run/reboot-required." >&2; exit 1'
  rescue:
    # Not its message, which may hold a secret. Every node can read why another is held.
    - name: Say which task has failed
      ansible.builtin.fail:
        msg: "Your task '{{ ansible_failed_task['name'] | default('', true) }}' failed. Ansible's output has its message."
