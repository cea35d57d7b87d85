---
- name: Install gpufleet's own code
  gpufleet.core.runtime:
    bundle: "{{ lookup('gpufleet.core.bundle') }}"
    python: "{{ runtime_python }}"
    python_mirror: "{{ runtime_python_mirror }}"
    python_sha256: "{{ runtime_python_sha256 }}"
    index_url: "{{ runtime_index_url }}"
    wheelhouse: "{{ runtime_wheelhouse }}"
    proxy: "{{ runtime_proxy }}"
    no_proxy: "{{ runtime_no_proxy }}"
    cluster: "{{ __runtime_cluster | flatten if runtime_proxy is string else [] }}"
