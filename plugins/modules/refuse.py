DOCUMENTATION = r"""
module: refuse
short_description: Fail a host that has problems, naming all of them
description: Runs on the controller. With no problems it succeeds.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  problems:
    description: Each has a C(code), a C(message) and a C(fix).
    type: list
    elements: dict
    required: true
  ignore:
    description: Codes of problems that only give a warning.
    type: list
    elements: str
    default: []
  notes:
    description: Further warnings.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Stop if the survey found problems
  gpufleet.core.refuse:
    problems: "{{ survey.problems }}"
    ignore: [firewall]
"""

RETURN = r"""
problems:
  description: The problems that were not ignored.
  type: list
  elements: dict
  returned: always
"""
