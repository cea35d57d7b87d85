---
- name: Find each host's node
  ansible.builtin.import_tasks: name.yml

- name: Read the status of the nodes
  gpufleet.core.node_status_info:
  delegate_to: "{{ node_drain_server }}"
  run_once: true # noqa: run-once[task]
  failed_when: false
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __node_drain_result

- name: Report each node
  ansible.builtin.import_tasks: report.yml
