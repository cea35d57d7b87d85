---
- name: Upgrade the packages, and run your tasks
  ansible.builtin.include_role: {name: gpufleet.core.maintain, tasks_from: change}

- name: Check the kernel that boots next
  gpufleet.core.node_maintenance:
    state: bootable
    settings: "{{ maintain_options }}"
    lent: "{{ __upgrade_row['lent'] }}"
  register: __upgrade_bootable

- name: Reboot for the maintenance
  ansible.builtin.reboot:
    msg: Reboot for maintenance, by gpufleet
    reboot_timeout: "{{ maintain_reboot_timeout }}"
  when: __upgrade_bootable['reboot'] | length > 0

- name: See that the cards work again
  gpufleet.core.node_maintenance:
    state: working
    timeout: "{{ __upgrade_plan['timeout'] }}"
  register: __upgrade_working

- name: Note what the machine has said
  ansible.builtin.set_fact:
    __upgrade_outcome: "{{ __upgrade_outcome | combine(__upgrade_said) }}"
  vars:
    __upgrade_said:
      reboot: "{{ __upgrade_bootable['reboot'] | length > 0 }}"
      notes: "{{ __upgrade_bootable['notes'] + __upgrade_working['notes'] }}"
      boot_id: "{{ __upgrade_working['boot_id'] }}"
