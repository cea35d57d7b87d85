---
- name: Remove the scenario's hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run scripts/lab down
      ansible.builtin.command:
        argv: "{{ [playbook_dir ~ '/../../scripts/lab', 'down'] + groups['all'] }}"
      changed_when: true
