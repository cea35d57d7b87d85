---
DOCUMENTATION:
  name: rollout_plan
  short_description: Plan a rolling upgrade
  description: Says for each node what changes, puts them in order, and finds every reason to refuse.
  author: The gpufleet authors
  positional: cluster, settings
  options:
    _input:
      description: For each host its C(host), node C(name), C(driver) options and C(survey), which is the result of
        M(gpufleet.core.node_upgrade_info).
      type: list
      elements: dict
      required: true
    cluster:
      description: The result of the step C(look) of M(gpufleet.core.rollout).
      type: dict
      required: true
    settings:
      description: The limits of the role C(upgrade), the inventory's C(servers), and the C(playbook). For C(maintain),
        the surveys are from M(gpufleet.core.node_maintenance_info).
      type: dict
      required: true

EXAMPLES: |
  plan: "{{ hosts | gpufleet.core.rollout_plan(cluster, settings) }}"

RETURN:
  _value:
    description: The C(nodes), their C(order), the checked limits, and C(problems).
    type: dict
