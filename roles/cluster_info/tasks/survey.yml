---
- name: Ask the servers about the cluster
  gpufleet.core.survey:
    roles:
      cluster_info:
        k3s_cluster_info: {}
  delegate_to: "{{ __cluster_info_candidate }}"
  loop: "{{ cluster_info_candidates }}"
  loop_control:
    loop_var: __cluster_info_candidate
    break_when: __cluster_info_asked.found.k3s_cluster_info.cluster.version is defined
  run_once: true # noqa: run-once[task]
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when no server answers.
  register: __cluster_info_asked
