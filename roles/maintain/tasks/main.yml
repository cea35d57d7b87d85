---
- name: Check your tasks before any node is held
  when: maintain_tasks | length > 0
  any_errors_fatal: true
  block:
    - name: Read your tasks
      gpufleet.core.task_file_info:
        path: "{{ maintain_tasks }}"
      register: __maintain_file

    # Ansible finds a misspelt module or keyword as it loads them.
    - name: Load your tasks, and run none
      ansible.builtin.include_tasks:
        file: "{{ __maintain_file['path'] }}"
        apply: {when: false}

# A host that does not answer is part of the plan.
- name: See what each machine is due
  gpufleet.core.node_maintenance_info:
    settings: "{{ maintain_options }}"
  ignore_unreachable: true
  failed_when: false
  register: maintain_survey
