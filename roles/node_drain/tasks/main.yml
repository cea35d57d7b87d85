---
- name: Find each host's node
  ansible.builtin.import_tasks: name.yml

# A failure here would end every host, so the next task gives each its own.
- name: Change the holds
  gpufleet.core.node_drain:
    names: "{{ __node_drain_names }}"
    state: "{{ node_drain_state }}"
    holder: "{{ node_drain_holder }}"
    reason: "{{ node_drain_reason }}"
    wait: "{{ node_drain_wait }}"
    evict: "{{ node_drain_evict }}"
    stop_vms: "{{ node_drain_stop_vms }}"
    timeout: "{{ node_drain_timeout }}"
  delegate_to: "{{ node_drain_server }}"
  run_once: true # noqa: run-once[task]
  changed_when: false
  failed_when: false
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __node_drain_result

- name: Report each node
  ansible.builtin.import_tasks: report.yml
