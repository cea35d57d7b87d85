---
__hub_mirrors:
  - k3s_mirror
  - k3s_selinux_mirror
  - runtime_index_url
  - runtime_python_mirror
  - runtime_wheelhouse
  - nvidia_driver_cuda_mirror
  - nvidia_driver_toolkit_mirror
