---
- name: Verify the guardian
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Check that the services run
      ansible.builtin.command: systemctl is-active {{ item }} # noqa: command-instead-of-module
      changed_when: false
      loop: [gpufleet-guardian]

    - name: Check that a pod gets the cards
      ansible.builtin.import_tasks: ../tasks/pod_gets_cards.yml
