---
- name: Say what this host's variables ask for
  ansible.builtin.set_fact:
    __gpu_sharing_asked:
      host: "{{ inventory_hostname }}"
      folder: "{{ inventory_dir | default('.', true) }}"
      own:
        time_slicing: "{{ gpu_sharing_time_slicing if gpu_sharing_gpu_node | bool else none }}"
        mig: "{{ gpu_sharing_mig if gpu_sharing_gpu_node | bool else none }}"
      fleet:
        default_time_slicing: "{{ gpu_sharing_default_time_slicing }}"
        default_mig: "{{ gpu_sharing_default_mig }}"
        time_slicing_configs: "{{ gpu_sharing_time_slicing_configs }}"
        mig_configs: "{{ gpu_sharing_mig_configs }}"
        files: "{{ gpu_sharing_files }}"
        mig_strategy: "{{ gpu_sharing_mig_strategy }}"
        mig_evict: "{{ gpu_sharing_mig_evict }}"
        taint: "{{ gpu_sharing_taint }}"
        pools: "{{ gpu_sharing_pools }}"
        reservations: "{{ gpu_sharing_reservations }}"

- name: Make one request for all hosts
  ansible.builtin.set_fact:
    __gpu_sharing_request: >-
      {{ ansible_play_batch | map('extract', hostvars, '__gpu_sharing_asked') | select('defined') | list
      | gpufleet.core.sharing_request }}
  run_once: true # noqa: run-once[task]

- name: Share the cards
  ansible.builtin.include_tasks: share.yml
  when: __gpu_sharing_request['options'] | length > 0
