---
# Sets __work, which lists by host the roles to run. __passed names those whose turn is over.
- name: Learn about the cluster
  ansible.builtin.import_role: {name: gpufleet.core.cluster_info, tasks_from: survey, public: true}

# Ansible works a variable out anew wherever it is used.
- name: Keep what the server said
  ansible.builtin.set_fact:
    __described: "{{ cluster_info_result }}"
  run_once: true # noqa: run-once[task]

- name: Survey the machine
  gpufleet.core.survey:
    roles:
      preflight: "{{ preflight_survey }}"
      runtime: "{{ runtime_survey }}"
      nvidia_driver: "{{ nvidia_driver_survey if __gpu_node else none }}"
      iommu_check: "{{ iommu_check_survey if __gpu_node else none }}"
      owner_protection: "{{ owner_protection_survey if __lent else none }}"
      k3s: "{{ k3s_survey }}"
      hub: "{{ hub_survey if inventory_hostname in k3s_servers else none }}"
      node_registration: "{{ node_registration_survey }}"
      gpu_operator: "{{ gpu_operator_survey if __gpu_node and gpufleet_gpu_backend is defined else none }}"
      gpu_guardian: "{{ gpu_guardian_survey if __guarded else none }}"
      vfio_mode: "{{ vfio_mode_survey if __gpu_node else none }}"
      kubevirt: "{{ kubevirt_survey }}"
      tunnel: "{{ tunnel_survey }}"
    skip: "{{ __passed | union(ansible_skip_tags) }}"
    due: "{{ due | dict2items | selectattr('value') | map(attribute='key') }}"
  vars:
    k3s_cluster: "{{ node_registration_preview['cluster'] | default(__described) if 'error' in __described else __described }}"
    hub_cluster: "{{ __described }}"
    node_registration_cluster: "{{ k3s_cluster }}"
    due: >-
      {{ dict(
        k3s='version' not in k3s_cluster,
        hub=inventory_hostname in k3s_servers[:1] and hub_new_admin_key | bool,
        gpu_operator=__gpu_node and __operator_in_use,
      ) }}
  register: __survey

- name: Keep the results of the roles that have no work
  ansible.builtin.set_fact:
    iommu_check_result: "{{ __survey['found']['iommu_info'] | default(__survey['found']['iommu']) | default(omit) }}"
    hub_result: "{{ __survey['found']['hub'] | default(omit) }}"
    node_registration_result: "{{ __survey['found']['node_registration'] | default(omit) }}"
    __sharing: "{{ gpu_sharing_options }}"
  vars:
    gpu_sharing_node_name: "{{ __survey['found']['node_registration']['node_name'] | default(node_registration_result['node_name']) | default('') }}"

- name: Survey how the cards are shared
  gpufleet.core.survey:
    roles: {gpu_sharing: {gpu_sharing: "{{ request['options'] or none }}"}}
    skip: "{{ ansible_skip_tags if sharing_is_open else ['gpu_sharing'] }}"
    due: "{{ ['gpu_sharing'] if request['problems'] else [] }}"
  vars:
    # It needs all hosts, and after the first survey some may have left.
    sharing_is_open: "{{ __passed | length == 0 or 'gpu_sharing' in __work[inventory_hostname] }}"
    request: "{{ (ansible_play_batch if k3s_servers else []) | map('extract', hostvars, '__sharing') | list | gpufleet.core.sharing_request }}"
  delegate_to: "{{ cluster_info_server or inventory_hostname }}"
  run_once: true # noqa: run-once[task]
  ignore_unreachable: true
  ignore_errors: true # Or run_once ends every host when the server does not answer.
  register: __sharing_survey

- name: Choose the roles that have work
  ansible.builtin.set_fact:
    __work: "{{ work }}"
    __busy: "{{ work.values() | flatten | unique }}"
    __all_bare: "{{ surveys.values() | rejectattr('bare') | list | length == 0 }}"
  vars:
    work: "{{ surveys | gpufleet.core.survey_roles(k3s_servers, preflight_max_clock_skew, __sharing_survey) }}"
    surveys: "{{ dict(ansible_play_batch | zip(ansible_play_batch | map('extract', hostvars, '__survey'))) }}"
  run_once: true # noqa: run-once[task]

# Ansible prints the next task's name once for each host.
- name: End here if no host has any
  ansible.builtin.meta: end_play
  when: __busy | length == 0

- name: Leave the hosts that have none
  ansible.builtin.meta: end_host
  when: __work[inventory_hostname] | length == 0
