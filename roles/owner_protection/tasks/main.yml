---
- name: Keep the owner's share, and shield their network
  gpufleet.core.owner_protection:
  module_defaults:
    gpufleet.core.owner_protection: "{{ __owner_protection_options }}"
  register: owner_protection_result
  tags: [owner_protection]
