---
- name: Ask the kernel which driver has each card
  ansible.builtin.command: readlink /sys/bus/pci/devices/0000:{{ item }}:00.0/driver
  loop: ["07", "47", "81", c1]
  changed_when: false
  register: drivers

- name: Ask NVIDIA's driver for its cards
  ansible.builtin.command: nvidia-smi -L
  changed_when: false
  register: listed

- name: Check that the chosen card has moved, and no other
  ansible.builtin.assert:
    that:
      - drivers.results | map(attribute='stdout') | map('basename') == ['nvidia', 'vfio-pci', 'nvidia', 'nvidia']
      - listed.stdout_lines | length == 3
