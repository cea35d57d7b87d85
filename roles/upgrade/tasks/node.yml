---
- name: Change the node, or else take the change back
  block:
    - name: Change the machine
      ansible.builtin.import_tasks: change.yml
      vars: {__upgrade_state: upgraded}

    - name: Check the new versions, and forget the earlier ones
      gpufleet.core.node_upgrade:
        state: kept
        target: "{{ {} if __upgrade_changed['declined'] else __upgrade_row['target'] | combine(__upgrade_release) }}"
      vars:
        __upgrade_release: {gpufleet: "{{ __upgrade_row['changes']['gpufleet']['to'] | default('') }}"}

    - name: Note the success
      ansible.builtin.set_fact:
        __upgrade_outcome:
          state: "{{ 'skipped' if __upgrade_changed['declined'] else 'upgraded' }}"
          reason: "{{ __upgrade_changed['declined'] }}"
  rescue:
    - name: Note the failure
      ansible.builtin.set_fact:
        __upgrade_failure: "{{ ansible_failed_result['msg'] | default('It gave no reason.') }}"
        __upgrade_ousted: "{{ 'lock_lost' in ansible_failed_result['problems'] | default([]) | map(attribute='code') }}"

    - name: Go back
      block:
        - name: Leave the machine to the rollout that has the lock
          ansible.builtin.fail:
            msg: This rollout has lost its lock.
          when: __upgrade_ousted

        - name: Put the earlier versions back
          ansible.builtin.import_tasks: change.yml
          vars: {__upgrade_state: reverted}

        - name: Note the rollback
          ansible.builtin.set_fact:
            __upgrade_outcome: {state: rolled_back, reason: "{{ __upgrade_failure }}"}
      rescue:
        - name: Note that the node stays held
          ansible.builtin.set_fact:
            __upgrade_outcome:
              state: failed
              reason: "{{ __upgrade_failure }}\nIt stays held, since going back failed too: {{ ansible_failed_result['msg'] | default('') }}"

- name: Lift the hold, unless the node has failed
  gpufleet.core.rollout:
    step: release
    holder: "{{ __upgrade_holder }}"
    name: "{{ __upgrade_row['node'] }}"
    failure: "{{ __upgrade_outcome['reason'] if __upgrade_outcome['state'] == 'failed' else '' }}"
  delegate_to: "{{ __upgrade_server }}"
  any_errors_fatal: true
