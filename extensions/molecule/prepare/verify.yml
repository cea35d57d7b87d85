---
- name: Verify the prepared node
  hosts: pascal
  gather_facts: false
  tasks:
    - name: Ask the card, as an ordinary user
      ansible.builtin.command: nvidia-smi -L
      changed_when: false
      register: listed

    - name: Inspect the machine with the installed command
      ansible.builtin.command: gpufleet node inspect -o json
      changed_when: false
      register: inspected

    - name: Read the loaded module's banner
      ansible.builtin.command: cat /proc/driver/nvidia/version
      changed_when: false
      register: banner

    - name: Look for k3s
      ansible.builtin.stat:
        path: /usr/local/bin/k3s
      register: k3s

    - name: Check the driver, and that no cluster came with it
      ansible.builtin.assert:
        that:
          - listed.stdout_lines | length == 1
          - "'Open Kernel Module' not in banner.stdout"
          - (inspected.stdout | from_json).gpus | map(attribute='mode') == ['nvidia']
          - (inspected.stdout | from_json).problems == []
          - not k3s.stat.exists
