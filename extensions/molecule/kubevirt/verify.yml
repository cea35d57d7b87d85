---
- name: Verify KubeVirt
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Check that the KubeVirt resource is deployed
      ansible.builtin.command: >-
        kubectl wait kubevirt/kubevirt --namespace kubevirt --for=jsonpath={.status.phase}=Deployed --timeout=0
      changed_when: false

    - name: List the components that run
      ansible.builtin.command: kubectl get pods --namespace kubevirt --field-selector status.phase=Running --output name
      changed_when: false
      register: pods

    - name: Check that none is missing
      ansible.builtin.assert:
        that: "'pod/virt-' ~ item in pods.stdout"
      loop: [operator, api, controller, handler]

    - name: Check that the cluster knows what a VM is
      ansible.builtin.command: kubectl get virtualmachines.kubevirt.io
      changed_when: false
