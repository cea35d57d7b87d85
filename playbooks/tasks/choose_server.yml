---
- name: Check the inventory
  ansible.builtin.import_tasks: check_inventory.yml

# With one server there is no choice, and no call.
- name: Choose a server
  ansible.builtin.import_role: {name: gpufleet.core.cluster_info, public: true, rolespec_validate: false}
  when: k3s_servers | length > 1
