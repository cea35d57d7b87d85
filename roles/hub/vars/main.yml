---
__hub_servers: "{{ k3s_servers | default([inventory_hostname]) }}"
__hub_is_first: "{{ [inventory_hostname] == __hub_servers[:1] }}"
__hub_mirrors:
  k3s_mirror: "{{ k3s_mirror | default(gpufleet_k3s_mirror) | default('') }}"
  k3s_selinux_mirror: "{{ k3s_selinux_mirror | default('') }}"
  runtime_index_url: "{{ runtime_index_url | default('') }}"
  runtime_python_mirror: "{{ runtime_python_mirror | default('') }}"
  runtime_wheelhouse: "{{ runtime_wheelhouse | default('') }}"
  nvidia_driver_cuda_mirror: "{{ nvidia_driver_cuda_mirror | default('') }}"
  nvidia_driver_toolkit_mirror: "{{ nvidia_driver_toolkit_mirror | default('') }}"
