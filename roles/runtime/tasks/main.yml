---
- name: Install gpufleet's own code
  gpufleet.core.runtime:
    bundle: "{{ lookup('gpufleet.core.bundle') }}"
  module_defaults:
    gpufleet.core.runtime: "{{ runtime_survey['runtime'] }}"
  register: runtime_result
  tags: [runtime]
