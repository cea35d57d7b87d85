---
# The plan and the outcomes outlive each play as facts of localhost, which every host can read whatever the limit.
__upgrade_plan: "{{ hostvars['localhost']['upgrade_plan'] }}"
__upgrade_outcomes: "{{ hostvars['localhost']['upgrade_outcomes'] }}"
__upgrade_row: "{{ __upgrade_plan['nodes'] | selectattr('host', 'eq', inventory_hostname) | first }}"
__upgrade_limits: "{{ __upgrade_plan | dict2items | rejectattr('key', 'in', ['nodes', 'order']) | items2dict }}"
__upgrade_batch: "{{ dict(ansible_play_batch | zip(ansible_play_batch | map('extract', hostvars, '__upgrade_survey'))) }}"
__upgrade_maintains: "{{ __upgrade_asked | default('') == 'maintain' }}"
__upgrade_holder: "{{ __upgrade_lock['holder'] | default('') }}"
__upgrade_server: "{{ upgrade_servers | first }}"
__upgrade_step: "{{ __upgrade_outcome['step'] | default('') }}"
__upgrade_state: "{{ 'reverted' if __upgrade_step == 'roll_back' else 'upgraded' }}"
