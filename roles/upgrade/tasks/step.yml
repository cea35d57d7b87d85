---
# The maintenance routine in Python chooses each step, from how the last one ended.
- name: Take a step
  block:
    - name: Change the machine, or verify it
      ansible.builtin.include_tasks: "{{ __upgrade_plan['playbook'] ~ '_change' if __upgrade_step in ['change', 'roll_back'] else 'verify' }}.yml"

    - name: Note that the step is done
      ansible.builtin.set_fact:
        __upgrade_outcome: "{{ __upgrade_outcome | gpufleet.core.rollout_step(declined=__upgrade_changed['declined'] | default('')) }}"
  rescue:
    - name: Note that the step has failed
      ansible.builtin.set_fact:
        __upgrade_outcome: "{{ __upgrade_outcome | gpufleet.core.rollout_step(failure=ansible_failed_result) }}"

- name: Take the next step
  ansible.builtin.include_tasks: step.yml
  when: __upgrade_outcome['state'] == 'started'
