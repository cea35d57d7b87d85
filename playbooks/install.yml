---
# The roles are those of site, for the machines that are not servers. With no server in the inventory, each machine
# asks the hub that its gpufleet_token names.
- name: Join machines to a hub that exists
  ansible.builtin.import_playbook: site.yml
  vars:
    __joining_only: true
