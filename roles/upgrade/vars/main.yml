---
# The plan and the outcomes outlive each play as facts of localhost, which every host can read whatever the limit.
__upgrade_plan: "{{ hostvars['localhost']['__upgrade_planned'] }}"
__upgrade_outcomes: "{{ hostvars['localhost']['__upgrade_ended'] }}"
__upgrade_row: "{{ __upgrade_plan['nodes'] | selectattr('host', 'eq', inventory_hostname) | first }}"
__upgrade_limits: "{{ __upgrade_plan | dict2items | rejectattr('key', 'in', ['nodes', 'order']) | items2dict }}"
__upgrade_holder: "{{ __upgrade_lock['holder'] | default('') }}"
__upgrade_server: "{{ upgrade_servers | first }}"
