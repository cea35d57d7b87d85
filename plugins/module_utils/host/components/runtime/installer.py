"""The program that an invitation fetches from the hub: a zipapp of the hub's own code, for the system's Python."""

import io
import json
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from ....base.errors import FleetError, Refused
from ....version import VERSION
from ...engine.distribution import read_distribution
from ...engine.layout import COMMAND, PYTHON
from ...engine.plan import Plan, locked_plan
from ...engine.proxy import URL_SETTING
from ...engine.system import Host
from . import bundle, presets
from .install import plan_runtime

# Where the hub serves it. Invitations that were sent long ago hold this path.
PATH = "/installer"
_PRESETS = "presets.json"
# For an owner whose proxy is not the operator's, or needs a login. Empty means none.
PROXY_VARIABLE = "GPUFLEET_PROXY"
# Written for any Python 3, so that an old one gives this advice and not a syntax error.
_MAIN = f"""import os, sys
if sys.version_info < (3, 9):
    sys.exit("Error: gpufleet needs Python 3.9 or later, not %d.%d. Nothing was changed." % sys.version_info[:2])
from {__name__} import main
main(os.path.dirname(__file__))
"""


def build(files: Mapping[str, bytes], variables: Mapping[str, Any]) -> bytes:
    """`files` is a bundle. Anyone may download the result, so it holds no password."""
    members = {**files, "__main__.py": _MAIN.encode(), _PRESETS: json.dumps(presets.public(variables)).encode()}
    # A package without __init__.py imports from an archive only if its folder has an entry.
    folders = {f"{folder}/" for name in members for folder in PurePosixPath(name).parents if folder.name}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted({*members, *folders}):
            archive.writestr(zipfile.ZipInfo(name), members.get(name, b""), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def plan_installation(plan: Plan, archive_path: str) -> None:
    problems = read_distribution(plan.host).problems()
    if problems:
        raise Refused(problems)
    with zipfile.ZipFile(archive_path) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    del files["__main__.py"]
    variables = json.loads(files.pop(_PRESETS))
    options = {name.removeprefix("runtime_").removeprefix("gpufleet_"): value for name, value in variables.items()}
    if PROXY_VARIABLE in os.environ:
        options["proxy"] = os.environ[PROXY_VARIABLE]
        variables.pop(URL_SETTING, None)
    plan_runtime(plan, options, bundle.pack(files))
    presets.plan_presets(plan, variables)


def main(archive_path: str) -> None:
    try:
        _install(Host(), archive_path)
    except (FleetError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Error: Interrupted. Run the same command again to continue.")


def _install(host: Host, archive_path: str) -> None:
    if os.geteuid() != 0:
        raise FleetError("Installing gpufleet needs root. Run the same command with sudo.")
    _say(f"Installing the gpufleet command, version {VERSION}. This does not lend the machine yet.")
    with locked_plan(host, "runtime") as plan:
        plan_installation(plan, archive_path)
        plan.apply(lambda step: _say(f"  {step.summary}"))
    if COMMAND not in plan.manifest.section("paths"):
        _say(f"Warning: {COMMAND} is another installation's and was left alone. This one is `{PYTHON} -m gpufleet`.")
    _say(f"gpufleet {VERSION} {'is' if plan.steps else 'was already'} installed. Next comes `gpufleet login`.")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
