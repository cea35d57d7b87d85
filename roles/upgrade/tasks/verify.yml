---
- name: Pass the gate
  gpufleet.core.rollout:
    step: gate
    holder: "{{ __upgrade_holder }}"
    k3s: "{{ __upgrade_outcome['expected']['k3s'] | default('') }}"
    boot_id: "{{ __upgrade_outcome['boot_id'] | default('') }}"
    name: "{{ __upgrade_row['node'] }}"
    advertised: "{{ __upgrade_outcome['advertised'] }}"
    limits: "{{ __upgrade_limits }}"
  delegate_to: "{{ __upgrade_server }}"

- name: Check the new versions, and forget the earlier ones
  gpufleet.core.node_upgrade:
    state: kept
    target: "{{ __upgrade_outcome['expected'] }}"
  when: __upgrade_step == 'verify' and __upgrade_plan['playbook'] == 'upgrade'

- name: Note on the machine that its maintenance has passed
  gpufleet.core.node_maintenance:
    state: kept
    settings: "{{ maintain_options }}"
  when: __upgrade_plan['playbook'] == 'maintain'
