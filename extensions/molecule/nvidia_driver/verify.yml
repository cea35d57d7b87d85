---
- name: Verify the driver
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Check that the services run
      ansible.builtin.command: systemctl is-active {{ item }} # noqa: command-instead-of-module
      changed_when: false
      loop: [gpufleet-nvidia, nvidia-persistenced]

    - name: Ask the cards, as an ordinary user
      ansible.builtin.command: nvidia-smi -L
      become: false
      changed_when: false
      register: listed

    - name: Ask the kernel which driver has them
      ansible.builtin.command: readlink /sys/bus/pci/devices/0000:41:00.0/driver /sys/bus/pci/devices/0000:61:00.0/driver
      changed_when: false
      register: drivers

    - name: Read the loaded module's banner
      ansible.builtin.command: cat /proc/driver/nvidia/version
      changed_when: false
      register: banner

    - name: Ask the container toolkit for its version
      ansible.builtin.command: nvidia-ctk --version
      changed_when: false
      register: toolkit

    - name: Check the answers
      ansible.builtin.assert:
        that:
          - listed.stdout_lines | select('search', 'RTX 4090') | length == 2
          - drivers.stdout_lines | map('basename') == ['nvidia', 'nvidia']
          - "'Open Kernel Module' in banner.stdout"
          - toolkit.stdout | regex_search('[0-9]+[.][0-9.]+') is version('1.19.1', '>=')
