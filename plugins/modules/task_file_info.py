DOCUMENTATION = r"""
module: task_file_info
short_description: Check that a file of tasks can be rolled out
description: Runs on the controller. It fails for a file that is no list of tasks, or has one that reboots
  or ends the play.
extends_documentation_fragment: [gpufleet.core.attributes.info]
options:
  path:
    description: The file. A relative path starts where Ansible was started.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Check the tasks before any node is held
  gpufleet.core.task_file_info:
    path: patch.yml
"""

RETURN = r"""
path:
  description: The absolute path.
  type: str
  returned: success
"""
