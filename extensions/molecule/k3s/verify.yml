---
- name: Verify the cluster
  hosts: hub
  gather_facts: false
  become: true
  tasks:
    - name: Check that the services run
      ansible.builtin.command: systemctl is-active {{ item }} # noqa: command-instead-of-module
      changed_when: false
      loop: [k3s, gpufleet-hub, gpufleet-certificates.timer]

    - name: Check that both machines are Ready
      ansible.builtin.command: kubectl wait node/hub node/a100 --for=condition=Ready --timeout=0
      changed_when: false

    - name: Start a pod on the node that has the label
      ansible.builtin.command:
        argv:
          - kubectl
          - run
          - verify
          - --image=localhost/busybox:lab
          - --restart=Never
          - --overrides={{ dict(spec=spec) | to_json }}
          - --command
          - --
          - "true"
      changed_when: true
      vars:
        spec:
          nodeSelector: {site: a100}
          tolerations: [{key: nvidia.com/gpu, operator: Exists}]

    - name: Wait for the pod
      ansible.builtin.command: kubectl wait pod/verify --for=jsonpath={.status.phase}=Succeeded --timeout=120s
      changed_when: false

    - name: Check that the agent's join token is gone
      ansible.builtin.command: kubectl get secrets --namespace kube-system --output name
      changed_when: false
      register: secrets
      failed_when: secrets.rc != 0 or 'bootstrap-token' in secrets.stdout
