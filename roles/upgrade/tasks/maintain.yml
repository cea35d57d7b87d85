---
- name: Plan the maintenance
  ansible.builtin.import_tasks: main.yml
  vars: {__upgrade_asked: maintain}

- name: Try the change in check mode
  ansible.builtin.include_role: {name: gpufleet.core.maintain, tasks_from: change}
  when: ansible_check_mode and __upgrade_row['state'] == 'pending'
