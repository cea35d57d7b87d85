---
DOCUMENTATION:
  name: survey_roles
  short_description: Choose the roles that each host runs
  description: Adds to each host's own work the roles that build on it, and those that other hosts' work brings.
  author: The gpufleet authors
  positional: servers, max_clock_skew, sharing
  options:
    _input:
      description: Results of M(gpufleet.core.survey), by host.
      type: dict
      required: true
    servers:
      description: The inventory's servers, in order.
      type: list
      elements: str
      required: true
    max_clock_skew:
      description: Seconds by which a clock may differ from the first server's.
      type: int
      required: true
    sharing:
      description: The survey of the role gpu_sharing, from a server.
      type: dict
      required: true

EXAMPLES: |
  roles: "{{ surveys | gpufleet.core.survey_roles(k3s_servers, 60, sharing) }}"

RETURN:
  _value:
    description: By host, the names of roles.
    type: dict
