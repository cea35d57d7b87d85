---
# Each of these plays has the hosts that the plan gives it, and in check mode none.
- name: Roll out to the servers
  hosts: "{{ ([] if ansible_check_mode else __planned['order']['servers'] | default([])) or '!all' }}"
  serial: 1
  gather_facts: false
  become: true
  vars: &shared
    __planned: "{{ hostvars['localhost']['upgrade_plan'] | default({}) }}"
    ansible_pipelining: "{{ gpufleet_pipelining | default(true) }}"
    k3s_servers: "{{ groups['gpufleet_servers'] }}"
  tasks: &batch
    - name: Take a batch
      ansible.builtin.import_role: {name: gpufleet.core.upgrade, tasks_from: batch}

- name: Roll out to the canaries
  hosts: "{{ ([] if ansible_check_mode else __planned['order']['canaries'] | default([])) or '!all' }}"
  serial: 1
  gather_facts: false
  become: true
  vars: *shared
  tasks: *batch

- name: Roll out to the other nodes
  hosts: "{{ ([] if ansible_check_mode else __planned['order']['others'] | default([])) or '!all' }}"
  serial: "{{ __planned['max_unavailable'] | default(1) }}"
  gather_facts: false
  become: true
  vars: *shared
  tasks: *batch

- name: Roll out to the nodes that found no room in their batch
  hosts: >-
    {{ hostvars['localhost']['upgrade_outcomes'] | default({}) | dict2items | selectattr('value.state', 'eq', 'postponed')
    | map(attribute='key') | list or '!all' }}
  serial: 1
  gather_facts: false
  become: true
  vars: *shared
  tasks: *batch

- name: Finish the rollout
  hosts: gpufleet_servers:gpufleet_nodes
  gather_facts: false
  become: true
  vars: *shared
  tasks:
    - name: Finish and report
      ansible.builtin.import_role: {name: gpufleet.core.upgrade, tasks_from: finish}
