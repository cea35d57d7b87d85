---
- name: Give each node to one device plugin
  module_defaults:
    gpufleet.core.gpu_backend: "{{ __gpu_operator_options }}"
  block:
    - name: See whether the machine must change its backend
      gpufleet.core.gpu_backend:
      check_mode: true
      changed_when: false
      register: gpu_operator_node

    - name: Check that there is a server
      ansible.builtin.fail:
        msg: The GPU Operator is set up through a server. Put one in gpufleet_servers, or set gpu_operator_server.
      when: not gpu_operator_server and (gpu_operator_node['backend'] == 'operator' or __gpu_operator_switching)

    # Before any machine loses its guardian.
    - name: Check that the cluster would agree
      ansible.builtin.include_tasks: cluster.yml
      vars:
        __gpu_operator_trial: true
      when: __gpu_operator_switching and not ansible_check_mode

    - name: Change the machine's backend
      gpufleet.core.gpu_backend:
      when: gpu_operator_node['changes'] | length > 0

    - name: Bring the GPU Operator in line
      ansible.builtin.include_tasks: cluster.yml
      vars:
        __gpu_operator_trial: false
      when: gpu_operator_server | length > 0 and __gpu_operator_hosts | length > 0
