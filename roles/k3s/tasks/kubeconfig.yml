---
- name: Read the administrator's kubeconfig
  gpufleet.core.k3s_kubeconfig_info:
  delegate_to: "{{ cluster_info_server | default(inventory_hostname) }}"
  no_log: true
  failed_when: false
  register: __k3s_kubeconfig

- name: Check that the server has a kubeconfig
  ansible.builtin.fail:
    msg: "{{ __k3s_kubeconfig['msg'] }}"
  when: "'content' not in __k3s_kubeconfig"

# Ansible would take a relative path from the playbook's folder, which is inside the collection.
- name: Save the kubeconfig
  ansible.builtin.copy:
    content: "{{ __k3s_kubeconfig['content'] }}"
    dest: "{{ k3s_kubeconfig_dest | trim | expanduser | realpath }}"
    mode: "0600"
    backup: true
  delegate_to: localhost
  become: false
  diff: false
  vars:
    ansible_become: false
