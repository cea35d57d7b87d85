---
DOCUMENTATION:
  name: inventory_problems
  short_description: Find missing or misspelt inventory groups
  description: A play for a group that is empty or misspelt would do nothing and report success.
  author: The gpufleet authors
  positional: required
  options:
    _input:
      description: Ansible's C(groups).
      type: dict
      required: true
    required:
      description: The group that must have a host.
      type: str
      required: true

EXAMPLES: |
  problems: "{{ groups | gpufleet.core.inventory_problems('gpufleet_servers') }}"

RETURN:
  _value:
    description: Problems with C(code), C(message) and C(fix).
    type: list
    elements: dict
