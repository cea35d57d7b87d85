---
- name: Say what this host's variables ask for
  ansible.builtin.set_fact:
    __gpu_sharing_asked: "{{ gpu_sharing_options }}"

- name: Make one request for all hosts
  ansible.builtin.set_fact:
    __gpu_sharing_request: "{{ __gpu_sharing_of_all | gpufleet.core.sharing_request }}"
  run_once: true # noqa: run-once[task]

- name: Share the cards
  ansible.builtin.include_tasks: share.yml
  when: __gpu_sharing_request['options'] | length > 0
