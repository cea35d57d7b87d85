---
- name: Give every card a working driver
  module_defaults:
    gpufleet.core.nvidia_driver: "{{ __nvidia_driver_options }}"
  block:
    - name: Install the NVIDIA driver
      gpufleet.core.nvidia_driver:
      register: __nvidia_driver_result

    # Without consent the task above has failed instead.
    - name: Reboot for the NVIDIA driver
      ansible.builtin.reboot:
        msg: Reboot for the NVIDIA driver, by gpufleet
        reboot_timeout: "{{ nvidia_driver_reboot_timeout }}"
      when: __nvidia_driver_result['reboot_required'] and not ansible_check_mode

    - name: Check that every card answers after the reboot
      gpufleet.core.nvidia_driver:
        allow_reboot: false
      when: __nvidia_driver_result['reboot_required'] and not ansible_check_mode
