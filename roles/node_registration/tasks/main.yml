---
- name: Have the machine registered
  tags: [node_registration]
  block:
    - name: Learn about the cluster
      ansible.builtin.import_role: {name: gpufleet.core.cluster_info, public: true, rolespec_validate: false}

    - name: Read the hub role's settings
      ansible.builtin.import_role: {name: gpufleet.core.hub, tasks_from: settings, public: true}

    - name: Register the machine
      ansible.builtin.import_tasks: register.yml
