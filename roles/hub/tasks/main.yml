---
- name: Have the hub
  tags: [hub]
  block:
    - name: Learn about the cluster
      ansible.builtin.import_role: {name: gpufleet.core.cluster_info, public: true, rolespec_validate: false}

    - name: Run the hub
      ansible.builtin.import_tasks: serve.yml
