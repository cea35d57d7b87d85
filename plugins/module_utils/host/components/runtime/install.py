"""The plan that puts the controller's version of gpufleet on a host."""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from ....base.errors import Refused
from ....version import VERSION
from ...engine.download import shown
from ...engine.layout import CODE, COMMAND, HOME, PYTHON, RELEASE, SUDO_COMMAND
from ...engine.plan import Plan
from ...engine.systemd import HEADER
from . import bundle
from .environment import plan_environment
from .interpreter import plan_interpreter
from .proxy_settings import plan_proxy
from .settings import read_settings

_LAUNCHER = f'#!/bin/sh\n{HEADER}exec {PYTHON} -I -m gpufleet "$@"\n'
_IMPORTS = "import cryptography.x509, h2.connection, lightkube, pydantic, pynvml, rich.table, typer, yaml, gpufleet.cli"


def plan_runtime(plan: Plan, options: Mapping[str, Any], packed: str | None) -> None:
    """Without `packed`, the host is known to have the controller's code."""
    installed = bundle.read_tree(plan.host.path(CODE))
    files = bundle.unpack(packed) if packed else installed
    settings, problems = read_settings(options)
    if problems:
        raise Refused(problems)
    plan_proxy(plan, options)
    before = len(plan.steps)
    python, minor = plan_interpreter(plan, settings)
    recipe = plan_environment(plan, settings, python, minor, files[bundle.REQUIREMENTS])
    if files != installed:
        plan.add(f"install gpufleet {VERSION} in {CODE}", lambda: _install_code(plan, files))
    digest = hashlib.sha256(f"{recipe} {bundle.digest(files)}".encode()).hexdigest()
    if plan.steps[before:]:
        plan.add("check that gpufleet starts", lambda: plan.host.must(PYTHON, "-I", "-c", _IMPORTS, timeout=300))
    # A gpufleet that someone installed here with pip stays theirs.
    if not plan.host.exists(COMMAND) or COMMAND in plan.manifest.section("paths"):
        plan.file(COMMAND, _LAUNCHER, 0o755)
        _plan_sudo_link(plan)
    plan.file(RELEASE, f"{digest}\n")
    # For a re-provisioning. A mirror's login is a secret, and is left out.
    plan.settings("runtime", {name: shown(text) if "@" in text else text for name, text in asdict(settings).items()})
    plan.result["ansible_facts"] = {"gpufleet_runtime": {"python": PYTHON, "version": VERSION, "digest": digest}}


def _plan_sudo_link(plan: Plan) -> None:
    """RHEL's secure_path lacks /usr/local/bin, so `sudo gpufleet` would not be found."""
    host = plan.host
    sources = ["/etc/sudoers", *(f"/etc/sudoers.d/{name}" for name in host.names("/etc/sudoers.d"))]
    rules = "\n".join(host.read(source) or "" for source in sources)
    paths = re.findall(r'^\s*Defaults[^#\n]*\bsecure_path\s*=\s*"?([^\s",]+)', rules, re.MULTILINE)
    hidden = any(str(PurePosixPath(COMMAND).parent) not in path.split(":") for path in paths)
    if hidden and not host.exists(SUDO_COMMAND):
        plan.link(SUDO_COMMAND, COMMAND)


def _install_code(plan: Plan, files: Mapping[str, bytes]) -> None:
    plan.claim(CODE)
    code, draft, old = (plan.host.path(path) for path in (CODE, f"{HOME}/.lib-new", f"{HOME}/.lib-old"))
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    for name, content in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(content)
    if code.exists():
        code.rename(old)
    draft.rename(code)
    shutil.rmtree(old, ignore_errors=True)
    plan.host.must(PYTHON, "-I", "-m", "compileall", "-q", CODE, timeout=300)
