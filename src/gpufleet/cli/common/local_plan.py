"""Running one module's plan on this machine, without Ansible."""

import os
from collections.abc import Callable

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest, is_due
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan, locked_plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from . import prompts
from .output import say

Build = Callable[[Plan], None]


def need_root() -> None:
    if os.geteuid() != 0:
        raise FleetError("This command needs root, even for --dry-run. Run it with sudo.")


def preview(build: Build) -> Plan:
    plan = Plan(Host(), Manifest(Host()), check_mode=True)
    build(plan)
    return plan


def apply(build: Build, role: str = "", applies: Callable[[Host], bool] = is_due) -> Plan:
    """For plans that do nothing unless `applies`: on any other machine even the lock would be a trace."""
    host = Host()
    if not applies(host):
        return preview(build)
    with locked_plan(host, role) as plan:
        return carry_out(plan, build)


def carry_out(plan: Plan, build: Build) -> Plan:
    """For a caller that holds the lock."""
    build(plan)
    try:
        plan.apply(lambda step: say(f"  {step.summary}"))
    except (FleetError, OSError) as error:
        warn(plan)
        raise FleetError(str(error)) from None
    return plan


def ask(plan: Plan) -> None:
    say("The plan:\n" + "".join(f"- {step.summary}\n" for step in plan.steps))
    warn(plan)
    prompts.confirm()


def with_consent(build: Build, act: Callable[[], Plan], *, dry_run: bool, yes: bool) -> Plan:
    """The plan that `act` has carried out, or else the preview. With nothing to do, nothing is asked."""
    need_root()
    prompts.need_terminal_or_consent(dry_run or yes)
    if dry_run or not yes:
        plan = preview(build)
        if dry_run or not plan.steps:
            return plan
        ask(plan)
    with prompts.on_interrupt("Run the same command again to continue."):
        return act()


def warn(plan: Plan) -> None:
    for warning in plan.warnings:
        say(f"Warning: {warning}")
