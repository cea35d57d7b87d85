---
gpu_operator_backend: "{{ gpufleet_gpu_backend | default('guardian') }}"
gpu_operator_server: "{{ groups['gpufleet_servers'] | default([]) | first | default('') }}"
gpu_operator_repository: https://helm.ngc.nvidia.com/nvidia
gpu_operator_version: v26.7.0
gpu_operator_values: {}
gpu_operator_timeout: 900
