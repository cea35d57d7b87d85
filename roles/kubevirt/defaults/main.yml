---
kubevirt_enabled: "{{ gpufleet_kubevirt | default(none) }}"
kubevirt_server: "{{ (groups['gpufleet_servers'] | default([]) + [''])[0] }}"
kubevirt_state: present
kubevirt_version: v1.9.0
kubevirt_allow_upgrade: false
kubevirt_mirror: https://github.com/kubevirt/kubevirt/releases/download
kubevirt_sha256: ""
kubevirt_registry: ""
kubevirt_spec: {}
kubevirt_timeout: 900
kubevirt_wait: true
