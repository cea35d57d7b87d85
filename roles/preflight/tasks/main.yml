---
- name: Read the runtime role's settings
  ansible.builtin.import_role: {name: gpufleet.core.runtime, tasks_from: settings, public: true}

- name: Read the nvidia_driver role's settings
  ansible.builtin.import_role: {name: gpufleet.core.nvidia_driver, tasks_from: settings, public: true}

- name: Read the k3s role's settings
  ansible.builtin.import_role: {name: gpufleet.core.k3s, tasks_from: settings, public: true}

- name: Read the hub role's settings
  ansible.builtin.import_role: {name: gpufleet.core.hub, tasks_from: settings, public: true}

- name: Read the tunnel role's settings
  ansible.builtin.import_role: {name: gpufleet.core.tunnel, tasks_from: settings, public: true}

- name: Look the machine over
  gpufleet.core.preflight_info:
    k3s: "{{ k3s_options }}"
    runtime: "{{ runtime_options }}"
    driver: "{{ nvidia_driver_options }}"
    hub_port: "{{ hub_port }}"
    tunnel_port: "{{ tunnel_port }}"
    remote_admin: "{{ tunnel_remote_admin }}"
    gpu_node: "{{ preflight_gpu_node }}"
    alone: "{{ preflight_cluster_hosts | length < 2 }}"
    cluster_known: "{{ preflight_cluster_hosts | length > 0 }}"
    min_disk_gib: "{{ preflight_min_disk_gib }}"
    admin_key_file: "{{ hub_admin_key_dest }}"
    kubeconfig_file: "{{ k3s_kubeconfig_dest }}"
  register: __preflight_survey

# Only in a run that would found a cluster, and whose limit leaves hosts out.
- name: Ask the other hosts whether there was a cluster before
  gpufleet.core.node_name_info:
  delegate_to: "{{ __preflight_other }}"
  loop: "{{ __preflight_left_out if __preflight_founding else [] }}"
  loop_control:
    loop_var: __preflight_other
    break_when: __preflight_others['node_name'] | default('') | length > 0
  run_once: true # noqa: run-once[task]
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host.
  register: __preflight_others

# Once for all hosts: each reading every other's variables would take quadratic time.
- name: Compare the machines
  ansible.builtin.set_fact:
    __preflight_problems: "{{ __preflight_surveys | gpufleet.core.preflight_verdicts(preflight_max_clock_skew, __preflight_joined_elsewhere) }}"
  run_once: true # noqa: run-once[task]

- name: Check that nothing is in the way
  gpufleet.core.refuse:
    problems: "{{ __preflight_problems[inventory_hostname] | rejectattr('code', 'in', __preflight_passed_over) }}"
    notes: "{{ __preflight_survey['notes'] }}"
    ignore: "{{ preflight_ignore }}"
