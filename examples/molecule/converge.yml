---
- name: Form the cluster
  ansible.builtin.import_playbook: gpufleet.core.site
