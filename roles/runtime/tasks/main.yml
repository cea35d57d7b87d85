---
- name: Install gpufleet's own code
  gpufleet.core.runtime:
    bundle: "{{ lookup('gpufleet.core.bundle') }}"
    proxy: "{{ runtime_proxy }}"
    no_proxy: "{{ runtime_no_proxy }}"
    cluster: "{{ __runtime_cluster | flatten if runtime_proxy is string else [] }}"
  module_defaults:
    gpufleet.core.runtime: "{{ runtime_options }}"
