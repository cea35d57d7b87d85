---
DOCUMENTATION:
  name: rollout_turn
  short_description: Say which nodes of a batch may start
  description: A change that no node has passed yet is tried on one, and too many failures stop the rollout.
  author: The gpufleet authors
  positional: outcomes, batch
  options:
    _input:
      description: The result of P(gpufleet.core.rollout_plan#filter).
      type: dict
      required: true
    outcomes:
      description: The C(state) and C(reason) of each host that has had its turn.
      type: dict
      required: true
    batch:
      description: For each host of the batch, a fresh result of M(gpufleet.core.node_upgrade_info).
      type: dict
      required: true

EXAMPLES: |
  turn: "{{ plan | gpufleet.core.rollout_turn({}, {'gpu-1': survey}) }}"

RETURN:
  _value:
    description: Those that are C(going), the outcomes of the C(others), the nodes whose drain comes now or C(later),
      and the reason to C(stop), if there is one.
    type: dict
