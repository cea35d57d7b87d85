---
- name: Ask the cards
  ansible.builtin.command: nvidia-smi --query-gpu=uuid --format=csv,noheader
  changed_when: false
  register: cards

- name: Use the cluster
  delegate_to: "{{ groups['gpufleet_servers'] | first }}"
  block:
    - name: Run a pod that asks for all the node's cards
      ansible.builtin.command:
        argv:
          - kubectl
          - run
          - verify-{{ inventory_hostname }}
          - --image=localhost/busybox:lab
          - --restart=Never
          - --override-type=strategic
          - --overrides={{ dict(spec=spec) | to_json }}
          - --command
          - --
          - nvidia-smi
          - -L
      changed_when: true
      vars:
        spec:
          nodeSelector:
            kubernetes.io/hostname: "{{ inventory_hostname }}"
          containers:
            - name: verify-{{ inventory_hostname }}
              resources:
                limits:
                  nvidia.com/gpu: "{{ cards.stdout_lines | length }}"

    - name: Wait for the pod
      ansible.builtin.command: >-
        kubectl wait pod/verify-{{ inventory_hostname }} --for=jsonpath={.status.phase}=Succeeded --timeout=120s
      changed_when: false

    - name: Read what the pod saw
      ansible.builtin.command: kubectl logs verify-{{ inventory_hostname }}
      changed_when: false
      register: seen

- name: Check that the pod saw exactly those cards
  ansible.builtin.assert:
    that:
      - "cards.stdout_lines | length == {'ws': 2, 'a100': 4}[inventory_hostname]"
      - seen.stdout | regex_findall('GPU-[0-9a-f-]{36}') | sort == cards.stdout_lines | sort
