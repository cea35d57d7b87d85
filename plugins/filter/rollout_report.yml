---
DOCUMENTATION:
  name: rollout_report
  short_description: Say what became of each node in a rolling upgrade
  description: With no outcomes, it describes the plan.
  author: The gpufleet authors
  positional: outcomes, check_mode
  options:
    _input:
      description: The result of P(gpufleet.core.rollout_plan#filter).
      type: dict
      required: true
    outcomes:
      description: The C(state) and C(reason) of each host that has had its turn.
      type: dict
      required: true
    check_mode:
      description: Whether planned changes count as changes.
      type: bool
      required: true

EXAMPLES: |
  lines: "{{ (plan | gpufleet.core.rollout_report({}, true))['lines'] }}"

RETURN:
  _value:
    description: The C(rollout) as data and as C(lines), each host's result in C(nodes), and the owners' C(notices).
    type: dict
