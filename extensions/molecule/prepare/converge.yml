---
- name: Prepare the node
  ansible.builtin.import_playbook: gpufleet.core.prepare
