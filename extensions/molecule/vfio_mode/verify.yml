---
- name: Verify the switch
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Check the cards
      ansible.builtin.import_tasks: tasks/one_card_for_vms.yml

    - name: Reboot
      ansible.builtin.reboot:

    - name: Wait for the boot to end
      ansible.builtin.command: systemctl is-system-running --wait # noqa: command-instead-of-module
      changed_when: false
      register: system
      failed_when: system.stdout not in ['running', 'degraded']

    - name: Check the cards again
      ansible.builtin.import_tasks: tasks/one_card_for_vms.yml
