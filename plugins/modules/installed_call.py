#!/usr/bin/python
DOCUMENTATION = r"""
module: installed_call
short_description: Run another module of this collection from the host's own copy
description:
  - The modules of C(site) use this by themselves, so no task needs it.
  - Ansible packs a module's code for each run, and the host compiles it for each call. This small script skips both,
    if the host has exactly the controller's code.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  name:
    description: The module, without the collection's name.
    type: str
    required: true
  options:
    description: Its options.
    type: dict
    required: true
  digest:
    description: That of the controller's code.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Check the IOMMU, through this module where it can be used
  gpufleet.core.iommu_info:
"""

RETURN = r"""
not_installed:
  description: The host has other code, or none, and nothing was run. Otherwise the result is the other module's.
  type: bool
  returned: if the module did not start
"""

import sys

# Root must not import from the folder of whoever logged in.
while "" in sys.path:
    sys.path.remove("")

import json
import subprocess
from pathlib import Path
from typing import Any

# An import from the collection would have Ansible pack this file too, so these repeat host/runtime/layout.py.
HOME = Path("/opt/gpufleet")
PYTHON = HOME / "venv/bin/python"
STARTER = "ansible_collections.gpufleet.core.plugins.module_utils.glue.installed_module"
# The host has its own release of Ansible, which refuses settings that it does not know.
SETTINGS = ("check_mode", "debug", "diff", "no_log", "syslog_facility", "target_log_info", "verbosity")
ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""


def call(arguments: "dict[str, Any]") -> "dict[str, Any]":
    name, digest = arguments["name"], arguments["digest"]
    settings = {key: arguments[key] for key in (f"_ansible_{each}" for each in SETTINGS) if key in arguments}
    given = {**arguments["options"], **settings, "_ansible_module_name": f"gpufleet.core.{name}"}
    flags = "-IB" if settings.get("_ansible_check_mode") else "-I"
    try:
        if HOME.stat().st_uid != 0:
            return {"not_installed": True}
        argv = [str(PYTHON), flags, "-m", STARTER, name, digest]
        done = subprocess.run(argv, input=json.dumps({"ANSIBLE_MODULE_ARGS": given}).encode(), capture_output=True)
    except OSError:
        return {"not_installed": True}
    lines = done.stdout.decode(errors="replace").splitlines()
    if lines[:1] != [digest]:
        return {"not_installed": True}
    try:
        return portable(json.loads(lines[-1]))
    except (AttributeError, ValueError):
        said = done.stderr.decode(errors="replace").strip()
        return {"failed": True, "msg": f"The module {name} ended with code {done.returncode} and no result. {said}"}


def portable(result: "dict[str, Any]") -> "dict[str, Any]":
    """Without what differs between releases of Ansible. A controller prints an `_ansible` key that it does not know,
    and one of those lists the secrets."""
    theirs = ("_ansible", "deprecations", "exception", "warnings")
    plain = {key: value for key, value in result.items() if not key.startswith(theirs)}
    warnings = [each if isinstance(each, str) else each["event"]["msg"] for each in result.get("warnings", ())]
    return {**plain, "warnings": warnings} if warnings else plain


def main() -> None:
    print(json.dumps(call(json.loads(ARGUMENTS))))


if __name__ == "__main__":
    main()
