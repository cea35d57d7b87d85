---
- name: Boot the scenario's hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run scripts/lab up
      ansible.builtin.command:
        argv: "{{ [playbook_dir ~ '/../../scripts/lab', 'up'] + groups['all'] }}"
      changed_when: true
