---
- name: Check the machine
  tags: [preflight]
  block:
    - name: Read the other roles' settings
      ansible.builtin.import_tasks: settings.yml

    - name: Look the machine over
      gpufleet.core.preflight_info:
        k3s: "{{ k3s_options }}"
        driver: "{{ nvidia_driver_options }}"
      module_defaults:
        gpufleet.core.preflight_info: "{{ __preflight_options }}"
      register: __preflight_survey

    # Only in a run that would found a cluster, and whose limit leaves hosts out.
    - name: Ask the other hosts whether there was a cluster before
      gpufleet.core.node_name_info:
      delegate_to: "{{ __preflight_other }}"
      loop: "{{ __preflight_left_out if __preflight_founding else [] }}"
      loop_control:
        loop_var: __preflight_other
        break_when: __preflight_others['node_name'] | default('') | length > 0
      run_once: true # noqa: run-once[task]
      ignore_unreachable: true
      ignore_errors: true # Or run_once ends every host.
      register: __preflight_others

    # Once for all hosts: each reading every other's variables would take quadratic time.
    - name: Compare the machines
      ansible.builtin.set_fact:
        __preflight_problems: "{{ __preflight_surveys | gpufleet.core.preflight_verdicts(preflight_max_clock_skew, __preflight_joined_elsewhere) }}"
      run_once: true # noqa: run-once[task]

    - name: Check that nothing is in the way
      gpufleet.core.refuse:
        problems: "{{ __preflight_problems[inventory_hostname] | rejectattr('code', 'in', __preflight_passed_over) }}"
        notes: "{{ __preflight_survey['notes'] }}"
        ignore: "{{ preflight_ignore }}"
