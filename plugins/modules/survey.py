#!/usr/bin/python
DOCUMENTATION = r"""
module: survey
short_description: Find the roles that have work on a host, in one call
description:
  - Plans the modules of many roles in one process, from the host's own copy of gpufleet, and applies no plan.
  - A role with nothing to change also passes its checks of readiness, unless the run is in check mode. One that
    fails a check, or cannot be planned, has work, and says why when it runs.
  - On a host that lacks the controller's exact code, every role has work.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  roles:
    description: For each role, in the order of their run, its modules and their options. Each role of C(site) gives
      that as C(ROLE_survey). A role or a module that is null is left out.
    type: dict
    required: true
  due:
    description: Roles that are known to have work.
    type: list
    elements: str
    default: []
  skip:
    description: Roles to leave out.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: See whether the tunnel needs mending
  gpufleet.core.survey:
    roles:
      tunnel:
        tunnel: {remote_admin: false}
"""

RETURN = r"""
work:
  description: For each role that has work, the reasons.
  type: dict
  returned: always
bare:
  description: Whether the host has no code of gpufleet's at all.
  type: bool
  returned: always
found:
  description: For each module that has nothing to do, its result.
  type: dict
  returned: always
"""

import sys

# Root must not import from the folder of whoever logged in.
while "" in sys.path:
    sys.path.remove("")

import json
import subprocess
from pathlib import Path
from typing import Any

# An import from the collection would have Ansible pack it, which takes longer than the survey. So these repeat
# host/engine/layout.py.
HOME = Path("/opt/gpufleet")
PYTHON = HOME / "venv/bin/python"
PROGRAM = "ansible_collections.gpufleet.core.plugins.module_utils.glue.survey"
ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""


def survey(arguments: "dict[str, Any]") -> "dict[str, Any]":
    request = arguments["request"]
    argv = [str(PYTHON), "-IB" if request["check_mode"] else "-I", "-m", PROGRAM]
    try:
        if HOME.stat().st_uid != 0:
            return {}
        done = subprocess.run(argv, input=json.dumps(request).encode(), capture_output=True)
        return {"answer": json.loads(done.stdout)}
    except (OSError, ValueError):
        return {"bare": not HOME.exists()}


def main() -> None:
    print(json.dumps(survey(json.loads(ARGUMENTS))))


if __name__ == "__main__":
    main()
