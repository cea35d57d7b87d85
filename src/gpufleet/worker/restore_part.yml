---
- name: Restore {{ part }}
  gpufleet.core.restore:
    part: "{{ part }}"
    bundle: "{{ lookup('gpufleet.core.bundle') if part == 'runtime' else omit }}"
  register: restored

- name: See whether a reboot is needed for {{ part }}
  ansible.builtin.include_tasks: reboot.yml
  when: request['allow_reboot'] and restored['reboot_required'] is true
