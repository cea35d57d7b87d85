---
- name: Ask the first server about the cluster
  gpufleet.core.k3s_cluster_info:
  delegate_to: "{{ __k3s_first_server or inventory_hostname }}"
  run_once: true # noqa: run-once[task]
  when: k3s_servers | length > 0 and __k3s_described | length == 0
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __k3s_asked
