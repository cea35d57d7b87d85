---
- name: Check the inventory
  gpufleet.core.refuse:
    problems: "{{ __inventory_problems }}"
  run_once: true # noqa: run-once[task]
