---
DOCUMENTATION:
  name: preflight_verdicts
  short_description: Compare hosts' preflight surveys
  description: Adds the problems between hosts, such as equal names and clock skew, to each host's own.
  author: The gpufleet authors
  positional: max_clock_skew
  options:
    _input:
      description: Results of M(gpufleet.core.preflight_info), by host.
      type: dict
      required: true
    max_clock_skew:
      description: Seconds by which a clock may differ from the first server's.
      type: int
      required: true
    joined_elsewhere:
      description: Hosts of the inventory that were not surveyed, and have joined a cluster.
      type: list
      elements: str
      default: []

EXAMPLES: |
  verdicts: "{{ surveys | gpufleet.core.preflight_verdicts(60) }}"

RETURN:
  _value:
    description: By host, a list of problems with C(code), C(message) and C(fix).
    type: dict
