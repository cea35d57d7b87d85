---
- name: Keep the owner's share, and shield their network
  gpufleet.core.owner_protection:
  module_defaults:
    gpufleet.core.owner_protection: "{{ __owner_protection_options }}"
  tags: [owner_protection]
