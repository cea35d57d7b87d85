---
- name: Move the machine
  module_defaults:
    gpufleet.core.node_upgrade:
      state: "{{ __upgrade_state }}"
      target: "{{ __upgrade_row['target'] }}"
      settings: {k3s: "{{ k3s_options }}", driver: "{{ nvidia_driver_options }}", runtime: "{{ runtime_options }}"}
      bundle: "{{ lookup('gpufleet.core.bundle') if 'gpufleet' in __upgrade_row['changes'] else '' }}"
      allow_reboot: "{{ __upgrade_row['may_reboot'] }}"
      timeout: "{{ __upgrade_plan['timeout'] }}"
  # Or Ansible would drop the host, and nothing could say why it stays held.
  ignore_unreachable: true
  block:
    - name: "Have the versions {{ __upgrade_state }}"
      gpufleet.core.node_upgrade:
      register: __upgrade_changed

    - name: Reboot for the NVIDIA driver
      ansible.builtin.reboot:
        msg: Reboot for the NVIDIA driver, by gpufleet
        reboot_timeout: "{{ nvidia_driver_reboot_timeout }}"
      when: __upgrade_changed['reboot_required'] | default(false)

    - name: Go on after the reboot
      gpufleet.core.node_upgrade:
        allow_reboot: false
      when: __upgrade_changed['reboot_required'] | default(false)
      register: __upgrade_continued

- name: Check that the machine has answered
  ansible.builtin.fail:
    msg: The machine stopped answering.
  when: __upgrade_changed is unreachable or __upgrade_continued is unreachable

# It also publishes the k3s version that new machines get.
- name: Bring the hub up to date
  ansible.builtin.include_role: {name: gpufleet.core.hub}
  when: __upgrade_row['server']

- name: Bring the tunnel's endpoint up to date
  ansible.builtin.include_role: {name: gpufleet.core.tunnel}
  vars: {tunnel_endpoint: true}
  when: __upgrade_row['server'] and 'gpufleet' in __upgrade_row['changes']
