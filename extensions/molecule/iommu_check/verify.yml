---
- name: Verify the verdicts
  hosts: all
  gather_facts: false
  vars:
    result: "{{ kept.content | b64decode | from_json }}"
    has_iommu: "{{ inventory_hostname == 'a100' }}"
    cards:
      a100: ["0000:07:00.0", "0000:47:00.0", "0000:81:00.0", "0000:c1:00.0"]
      pascal: ["0000:01:00.0"]
  tasks:
    - name: Read the role's result
      ansible.builtin.slurp:
        src: /run/verdicts.json
      register: kept

    - name: Ask the kernel for each card's group
      ansible.builtin.command: readlink /sys/bus/pci/devices/{{ item }}/iommu_group
      loop: "{{ cards[inventory_hostname] }}"
      changed_when: false
      failed_when: false
      register: links

    - name: Check that the verdicts follow from the groups
      ansible.builtin.assert:
        that:
          - result.enabled == has_iommu
          - result.gpus | map(attribute='address') == cards[inventory_hostname]
          - result.gpus | map(attribute='iommu_group') | select | map('string') == links.results | map(attribute='stdout') | select | map('basename')
          - result.gpus | map(attribute='ok') | unique == [has_iommu]
          - (result.gpus | selectattr('problems') == []) == has_iommu
