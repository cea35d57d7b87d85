---
- name: Use the role alone
  hosts: all
  gather_facts: false
  become: true
  roles:
    - role: gpufleet.core.iommu_check
  post_tasks:
    - name: Keep its result, which is all that it makes
      ansible.builtin.copy:
        content: "{{ iommu_check_result | to_json(sort_keys=true) }}"
        dest: /run/verdicts.json
        mode: "0644"
