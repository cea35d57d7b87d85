---
DOCUMENTATION:
  name: rollout_step
  short_description: Say which step of the maintenance routine a node takes next
  description: A change is verified. One that fails is rolled back, and a node that cannot go back keeps its hold.
  author: The gpufleet authors
  options:
    _input:
      description: The node's outcome so far. The first is from the step C(admit) of M(gpufleet.core.rollout).
      type: dict
      required: true
    declined:
      description: Why the change was not made, if the machine is as it was.
      type: str
    failure:
      description: The result of the task that failed, if one did.
      type: dict

EXAMPLES: |
  outcome: "{{ outcome | gpufleet.core.rollout_step(failure=ansible_failed_result) }}"

RETURN:
  _value:
    description: The outcome, with its next C(step). Its C(state) is C(started) until only the hold is left to settle.
    type: dict
