---
- name: Learn about the cluster
  ansible.builtin.import_role: {name: gpufleet.core.k3s, tasks_from: ask, public: true}

- name: Run the hub
  ansible.builtin.import_tasks: serve.yml
