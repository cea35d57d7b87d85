---
- name: Check the node
  gpufleet.core.node_outcome:
    name: "{{ __node_drain_name }}"
    result: "{{ __node_drain_result }}"
  register: __node_drain_outcome

- name: Show the node's status
  ansible.builtin.debug:
    msg: "{{ __node_drain_outcome['msg'] }}"
