---
- name: Have the NVIDIA driver
  tags: [nvidia_driver]
  block:
    - name: Install the NVIDIA driver
      gpufleet.core.nvidia_driver:
      module_defaults:
        gpufleet.core.nvidia_driver: "{{ nvidia_driver_options }}"
      register: __nvidia_driver_result

    # Without consent the task above has failed instead.
    - name: Reboot and check again
      ansible.builtin.include_tasks: reboot.yml
      when: __nvidia_driver_result['reboot_required'] and not ansible_check_mode
