"""The one place where plans and errors become Ansible results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..base.errors import FleetError, RebootNeeded, Refused
from ..base.waiting import at_most
from ..host.engine.manifest import Manifest
from ..host.engine.plan import Plan, locked_plan
from ..host.engine.system import Host
from .ansible_module import Module

# What is not ready by then is left to its role, which waits in full.
GLANCE_SECONDS = 5


def converge(module: Module, build: Callable[[Plan], None], role: str = "", preview: bool = False) -> None:
    """Let `build` plan, then apply unless in check mode or with `preview`. `changes` reads the same in both modes.

    The manifest files each change under `role`, by default the name of the module.
    """
    host = Host()
    plan: Plan | None = None
    try:
        if module.confirming:
            with locked_plan(host, role or module._name) as plan:
                build(plan)
                with at_most(GLANCE_SECONDS):
                    if not plan.steps:
                        plan.apply()
        elif module.check_mode or preview:
            build(plan := Plan(host, Manifest(host), check_mode=True))
        else:
            with locked_plan(host, role or module._name.rpartition(".")[2]) as plan:
                build(plan)
                plan.apply()
    except (FleetError, OSError) as error:
        done = [step.summary for step in plan.started] if plan else []
        _fail(module, error, changed=bool(done), changes=done)
        return
    for warning in plan.warnings:
        module.warn(warning)
    result = {"changed": bool(plan.steps), "changes": [step.summary for step in plan.steps], **plan.result}
    if module._diff and plan.steps:
        result["diff"] = plan.diff()
    module.exit_json(**result)


def report(module: Module, read: Callable[[Host], dict[str, Any]]) -> None:
    """Return what `read` found. It is unchanged unless `read` says otherwise."""
    try:
        result = read(Host())
    except (FleetError, OSError) as error:
        _fail(module, error)
        return
    module.exit_json(**{"changed": False, **result})


def _fail(module: Module, error: Exception, **result: Any) -> None:
    if isinstance(error, Refused):
        result["problems"] = [asdict(problem) for problem in error.problems]
    if isinstance(error, RebootNeeded):
        result["reboot_required"] = True
    module.fail_json(msg=str(error), exception=None, **result)
