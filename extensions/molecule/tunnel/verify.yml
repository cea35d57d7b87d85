---
- name: Verify the tunnel
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Check that the services run
      ansible.builtin.command: systemctl is-active {{ item }} # noqa: command-instead-of-module
      changed_when: false
      loop: [gpufleet-sshd, gpufleet-tunnel-keeper, gpufleet-tunnel]

    - name: Ask the cluster for the machine's port
      ansible.builtin.command: kubectl get noderegistration hub --output jsonpath={.spec.tunnelPort}
      changed_when: false
      register: listening

    - name: Log in through that port, with plain ssh and the administrators' key
      ansible.builtin.command: >-
        ssh -F none -i /etc/gpufleet/sshd/admin_key -o BatchMode=yes -o StrictHostKeyChecking=no
        -o UserKnownHostsFile=/dev/null -p {{ listening.stdout }} root@127.0.0.1 "id -un; hostname"
      changed_when: false
      register: login
      failed_when: login.stdout_lines != ['root', 'hub']
