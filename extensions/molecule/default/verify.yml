---
- name: Verify the GPU nodes
  hosts: gpufleet_nodes
  gather_facts: false
  become: true
  tasks:
    - name: Check that the services run
      ansible.builtin.command: systemctl is-active {{ item }} # noqa: command-instead-of-module
      changed_when: false
      loop: [k3s-agent, gpufleet-guardian, gpufleet-certificates.timer, nvidia-persistenced]

    - name: Check that a pod gets the cards
      ansible.builtin.import_tasks: ../tasks/pod_gets_cards.yml
